#include "backends/cuda/kernels/hopper/tensor_map.h"

#include <array>
#include <cstdint>

#include "backends/cuda/kernels/queue.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

using Encode = decltype(&cuTensorMapEncodeTiled);

// Through the runtime, so that the module also loads where there is no driver.
Encode find_encoder() {
  constexpr auto kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
  check(status, "asking the driver for tensor maps");
  if (function == nullptr) throw Error("the NVIDIA driver lacks {}", kName);
  return reinterpret_cast<Encode>(function);
}

template <typename T>
std::array<T, 3> listed(Axes axes) {
  return {static_cast<T>(axes.columns), static_cast<T>(axes.rows), static_cast<T>(axes.layers)};
}

}  // namespace

CUtensorMap map_tensor(const void* data, Axes size, Axes box) {
  static const Encode encode = find_encoder();
  const cuuint64_t row_bytes = size.columns * sizeof(uint16_t);
  const std::array<cuuint64_t, 2> strides{row_bytes, row_bytes * size.rows};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<void*>(data),
             listed<cuuint64_t>(size).data(), strides.data(), listed<cuuint32_t>(box).data(),
             listed<cuuint32_t>({1, 1, 1}).data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error("CUDA failed to map a {} x {} matrix: error {}", size.rows, size.columns,
                static_cast<int>(status));
  }
  return map;
}

}  // namespace quire::cuda
