#pragma once

// How large the steps, the context and the cache are: from the options, the model and the device.

#include <cstdint>

#include "program/backend.h"
#include "serving/engine_options.h"

namespace quire::serving {

// `model_context` is the longest sequence that the model was made for.
StepLimits choose_limits(const EngineOptions& options, const DeviceInfo& device, int model_context);

struct CacheSize {
  int pages;
  int context;  // That of the limits, or less if that is a default and does not fit.
};

CacheSize choose_cache_size(const EngineOptions& options, const DeviceInfo& device,
                            const StepLimits& limits, const Executable& executable);

}  // namespace quire::serving
