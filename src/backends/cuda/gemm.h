#pragma once

#include <map>
#include <tuple>

#include <cublasLt.h>

#include "backends/cuda/runtime.h"

namespace quire::cuda {

// out = in * weight^T + bias + residual, summed in fp32. Sizes include padding.
struct Product {
  int rows;
  int inputs;
  int outputs;
  const void* in;
  const void* weight;
  bool wide;  // Whether the output is in fp32, in which case there is no bias or residual.
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* out = nullptr;
};

// Matrix products through cuBLASLt.
class Gemm {
 public:
  Gemm(const Queue& queue, Arena& arena);

  void run(const Product& product);

 private:
  struct Problem;

  const cublasLtMatmulAlgo_t& algorithm(const Product& product, Problem& problem);

  Queue queue_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  void* workspace_;
  std::map<std::tuple<int, int, int, bool, bool>, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace quire::cuda
