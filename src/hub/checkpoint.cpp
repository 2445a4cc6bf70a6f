#include "hub/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "hub/model_files.h"
#include "hub/safetensors.h"

namespace quire::hub {

void StoredTensor::read(uint64_t first, DType as, std::span<std::byte> out) const {
  QUIRE_CHECK(type.has_value());
  uint64_t elements = 1;
  for (const int64_t extent : shape) elements *= extent;
  const size_t count = out.size() / size_of(as);
  QUIRE_CHECK(out.size() % size_of(as) == 0 && first <= elements && count <= elements - first);

  const size_t width = size_of(*type);
  if (*type == as) {
    file->read(offset + first * width, out);
    return;
  }
  constexpr size_t kBlock = 65536;  // Elements. A block stays in the processor's cache.
  std::vector<std::byte> buffer(std::min(count, kBlock) * width);
  for (size_t done = 0; done < count; done += kBlock) {
    const size_t length = std::min(kBlock, count - done);
    const std::span block = std::span(buffer).first(length * width);
    file->read(offset + (first + done) * width, block);
    convert(block, *type, out.subspan(done * size_of(as), length * size_of(as)), as);
  }
}

Checkpoint::Checkpoint(const std::filesystem::path& folder) {
  const FileNames names = list_folder(folder);
  const WeightFiles weights = uses_weight_index(names)
                                  ? read_weight_index(folder / kWeightIndex)
                                  : find_unindexed_weights(names, folder.string());
  files_.reserve(weights.shards.size());  // Tensors point into it.
  for (const std::string& shard : weights.shards) {
    const File& file = files_.emplace_back(open_weights(folder / shard));
    for (const auto& [name, tensor] : read_safetensors(file)) {
      const auto listed = weights.shard_of.find(name);
      if (listed != weights.shard_of.end() && listed->second != shard) continue;
      if (const auto [other, added] = tensors_.emplace(name, tensor); !added) {
        throw Error("tensor {:.200} is in both {} and {}", name,
                    other->second.file->path().string(), file.path().string());
      }
    }
  }
  for (const auto& [name, shard] : weights.shard_of) {
    if (!tensors_.contains(name)) {
      throw Error("{} lacks tensor {:.200}, which {} puts there", (folder / shard).string(), name,
                  kWeightIndex);
    }
  }
}

}  // namespace quire::hub
