#include "backends/cuda/gemm.h"

#include "base/error.h"

namespace quire::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;

void require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error("cuBLASLt failed: {}", cublasLtGetStatusString(status));
  }
}

template <typename T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  require(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                         sizeof(T)));
}

template <typename T>
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t wish, T value) {
  require(cublasLtMatmulPreferenceSetAttribute(wishes, wish, &value, sizeof(T)));
}

}  // namespace

// cuBLASLt counts by columns, so to it the product is out^T = weight * in^T.
struct Gemm::Problem {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t in{};
  cublasLtMatrixLayoutOpaque_t out{};

  Problem(const Product& product, DType dtype) {
    const cudaDataType type = dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
    require(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(&operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (product.bias != nullptr) {
      set(&operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
    require(
        cublasLtMatrixLayoutInit(&weight, type, product.inputs, product.outputs, product.inputs));
    require(cublasLtMatrixLayoutInit(&in, type, product.inputs, product.rows, product.inputs));
    require(cublasLtMatrixLayoutInit(&out, product.wide ? CUDA_R_32F : type, product.outputs,
                                     product.rows, product.outputs));
  }
};

Gemm::Gemm(const Queue& queue, Arena& arena)
    : queue_(queue), workspace_(arena.allocate(kWorkspaceBytes, "matrix products")) {
  cublasLtHandle_t handle = nullptr;
  require(cublasLtCreate(&handle));
  handle_.reset(handle);
}

const cublasLtMatmulAlgo_t& Gemm::algorithm(const Product& product, Problem& problem) {
  const std::tuple key(product.rows, product.inputs, product.outputs, product.wide,
                       product.bias != nullptr);
  if (const auto found = algorithms_.find(key); found != algorithms_.end()) return found->second;

  cublasLtMatmulPreferenceOpaque_t wishes{};
  require(cublasLtMatmulPreferenceInit(&wishes));
  set(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // Partial sums stay in fp32.
  set(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  require(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &problem.operation, &problem.weight,
                                         &problem.in, &problem.out, &problem.out, &wishes, 1, &best,
                                         &count));
  if (count == 0) {
    throw Error("cuBLASLt has no kernel for {} rows of {} inputs and {} outputs", product.rows,
                product.inputs, product.outputs);
  }
  return algorithms_[key] = best.algo;
}

void Gemm::run(const Product& product) {
  Problem problem(product, queue_.dtype);
  const bool adds = product.residual != nullptr;
  const float alpha = 1;
  const float beta = adds ? 1 : 0;
  require(cublasLtMatmul(handle_.get(), &problem.operation, &alpha, product.weight, &problem.weight,
                         product.in, &problem.in, &beta, adds ? product.residual : product.out,
                         &problem.out, product.out, &problem.out, &algorithm(product, problem),
                         workspace_, kWorkspaceBytes, queue_.stream));
}

}  // namespace quire::cuda
