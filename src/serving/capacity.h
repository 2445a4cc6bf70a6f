#pragma once

// How large the steps, the context and the cache are: from the options, the model and the device.

#include <cstdint>

#include "models/model.h"
#include "program/backend.h"
#include "serving/engine_options.h"

namespace quire::serving {

StepLimits choose_limits(const EngineOptions& options, const DeviceInfo& device,
                         const models::Model& model);

struct CacheSize {
  int pages;
  int context;  // That of the limits, or less if that is a default and does not fit.
};

// The sources' bytes count against a size that the options fix, and on the host they bound any
// other.
CacheSize choose_cache_size(const EngineOptions& options, const DeviceInfo& device,
                            const StepLimits& limits, const Executable& executable,
                            uint64_t source_bytes);

int choose_host_pages(const EngineOptions& options, bool shares_prefixes,
                      const Executable& executable);

// All zero for a model with no encoder.
MediaLimits choose_media_limits(const EngineOptions& options, const DeviceInfo& device,
                                const models::Model& model, const StepLimits& limits, DType dtype);

// What the store of features takes, if they are keys and values that the program attends over.
uint64_t bytes_of_sources(const Program& program, const MediaLimits& media, DType dtype);

}  // namespace quire::serving
