#pragma once

#include <functional>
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

  // `next` is the op that runs straight after this one, with its rows set, if that is a Linear.
  void run(const LinearArgs& args, const LinearArgs* next);

  // Whether the product can have a companion, which `start` then launches at the right moment.
  bool takes_companion(const LinearArgs& args) const;
  void run_beside(const LinearArgs& args, const LinearArgs* next,
                  const std::function<Companion()>& start);

  // For the op that is about to write `in`. Unless this gives 0, it must do so in fp8, with that
  // fixed scale, as `next` then counts on it. A token's own scale needs its whole row, which no
  // block of that op has.
  float delegate_rounding(const LinearArgs* next, const void* in);

 private:
  enum class Kernel { streaming, tiled, library, bands };

  Kernel kernel_for(const LinearArgs& args) const;
  Rounding rounding_for(const LinearArgs& args, Kernel kernel) const;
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
  const void* prepared_ = nullptr;  // Where the op before has left what the next product reads.
};

}  // namespace quire::cuda
