#pragma once

namespace quire::cuda {

// The architecture, such as 90, that the kernels for this GPU were compiled for. Zero if this build
// has none that it can run.
int kernel_architecture();

}  // namespace quire::cuda
