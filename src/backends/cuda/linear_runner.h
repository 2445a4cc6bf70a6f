#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "backends/cuda/gemm.h"
#include "backends/cuda/kernels/hopper/tiled_linear.h"

namespace quire::cuda {

// Runs Linear ops, each with the kernel that suits its number of rows.
class LinearRunner {
 public:
  // If `invariant`, a row's result does not depend on the other rows.
  LinearRunner(const Queue& queue, bool invariant);

  // Called for each op with its most rows, before `allocate`.
  void reserve(const LinearArgs& args);
  void allocate();

  // `next` is the op that runs straight after this one, if that is a Linear.
  void run(const LinearArgs& args, const LinearArgs* next);

 private:
  enum class Kernel { streaming, tiled, library, bands };

  Kernel kernel_for(const LinearArgs& args) const;
  float* token_scales_for(const LinearArgs& args, Kernel kernel) const;  // Null unless it rounds.
  LinearArgs prepare_inputs(const LinearArgs& args, Kernel kernel);
  const Tiling& tiling_for(const LinearArgs& args);
  void run_tiled(const LinearArgs& args, const LinearArgs* next);
  void run_library(const LinearArgs& args);

  Queue queue_;
  bool invariant_;
  Arena arena_;
  std::optional<Gemm> gemm_;
  std::map<std::tuple<int, int, int, bool, bool, bool, int, bool>, Tiling> tilings_;
  size_t normed_bytes_ = 0;
  size_t product_bytes_ = 0;
  int scaled_rows_ = 0;
  float* token_scales_ = nullptr;
  void* normed_ = nullptr;   // The input of a product.
  void* product_ = nullptr;  // A product that still needs its epilogue, or its partial products.
  bool next_is_prepared_ = false;
};

}  // namespace quire::cuda
