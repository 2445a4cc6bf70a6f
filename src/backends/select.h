#pragma once

#include <memory>

#include "backends/cpu/cpu_backend.h"
#include "program/backend.h"

namespace quire {

enum class Device { automatic, cpu, cuda };

// Whether the NVIDIA driver is present.
bool has_nvidia_gpu();

// The CUDA back end is a module beside the program, loaded only here, so that one install also
// runs on machines without CUDA. `automatic` takes the GPU if there is one.
std::unique_ptr<Backend> select_backend(Device device, const cpu::Options& cpu_options);

}  // namespace quire
