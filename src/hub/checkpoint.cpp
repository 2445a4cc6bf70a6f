#include "hub/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "hub/model_files.h"
#include "hub/safetensors.h"
#include "hub/strided_read.h"
#include "hub/torch_file.h"
#include "hub/weight_file.h"

namespace quire::hub {

void StoredTensor::read(uint64_t first, DType as, std::span<std::byte> out) const {
  QUIRE_CHECK(type.has_value());
  uint64_t elements = 1;
  for (const int64_t extent : shape) elements *= extent;
  const size_t count = out.size() / size_of(as);
  QUIRE_CHECK(out.size() % size_of(as) == 0 && first <= elements && count <= elements - first);

  const size_t width = size_of(*type);
  const auto read_stored = [&](uint64_t from, std::span<std::byte> to) {
    if (!strides.empty()) return read_strided(*this, from, to);
    file->read(offset + from * width, to);
  };
  if (*type == as) return read_stored(first, out);

  // In elements. A small block stays in the processor's cache, but a transposed matrix takes a
  // read for each column of each block.
  const size_t most = strides.empty() ? 1 << 16 : 1 << 22;
  std::vector<std::byte> buffer(std::min(count, most) * width);
  for (size_t done = 0; done < count; done += most) {
    const size_t length = std::min(most, count - done);
    const std::span block = std::span(buffer).first(length * width);
    read_stored(first + done, block);
    convert(block, *type, out.subspan(done * size_of(as), length * size_of(as)), as);
  }
}

Checkpoint::Checkpoint(const std::filesystem::path& folder) {
  const FileNames names = list_folder(folder);
  const std::optional<std::string> index = find_weight_index(names);
  const WeightFiles weights =
      index ? read_weight_index(folder / *index) : find_unindexed_weights(names, folder.string());
  files_.reserve(weights.shards.size());  // Tensors point into it.
  for (const std::string& shard : weights.shards) {
    const File& file = files_.emplace_back(open_weights(folder / shard));
    const Tensors found = is_torch_file(shard) ? read_torch_file(file) : read_safetensors(file);
    for (const auto& [name, tensor] : found) {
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
                  *index);
    }
  }
}

Checkpoint::Tensors open_tensors(const std::filesystem::path& folder,
                                 const std::vector<std::string>& subfolders) {
  Checkpoint::Tensors all;
  const auto add = [&](const std::filesystem::path& path, const std::string& prefix) {
    const auto checkpoint = std::make_shared<const Checkpoint>(path);
    for (const auto& [name, tensor] : checkpoint->tensors()) {
      const auto [entry, is_new] = all.emplace(prefix + name, tensor);
      if (is_new) entry->second.holder = checkpoint;
    }
  };
  add(folder, "");
  for (const std::string& subfolder : subfolders) add(folder / subfolder, subfolder + ".");
  return all;
}

StoredTensor tensor_in_memory(std::string type_name, std::vector<int64_t> shape,
                              std::vector<std::byte> bytes) {
  const auto file = std::make_shared<const File>("the new weights", std::move(bytes));
  const std::optional<DType> type = plain_type(type_name);
  return {.type_name = std::move(type_name),
          .type = type,
          .shape = std::move(shape),
          .file = file.get(),
          .holder = file};
}

}  // namespace quire::hub
