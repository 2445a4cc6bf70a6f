#include "serving/transfer/identity.h"

#include "base/error.h"
#include "base/version.h"
#include "serving/reloader.h"

namespace quire::serving::transfer {

CacheIdentity identify_cache(const LoadedModel& model, const Partition& partition) {
  if (model.pooling)
    throw Error("--kv-transfer-config needs a model that generates, and this one pools");
  const DeviceInfo device = model.backend().device();
  const size_t page_bytes = model.executable().whole_page_bytes();
  // All GPUs lay pages out alike, and a CPU does so for its instruction set.
  return {model.reloader->fingerprint(),
          fmt::format(
              "Quire {} on {} in {}, cache type {}, blocks of {} tokens in {} bytes, -tp {} -pp {}",
              version(), device.accelerator ? "CUDA" : device.kind, name_of(model.dtype),
              model.cache_type, model.scheduler.limits.page_size, page_bytes,
              partition.tensor_ranks, partition.stages),
          page_bytes};
}

}  // namespace quire::serving::transfer
