#include "hub/torch_file.h"

#include "base/error.h"
#include "hub/pickle.h"
#include "hub/state_dict.h"
#include "hub/zip.h"

namespace quire::hub {
namespace {

using StorageOffsets = std::map<std::string, uint64_t>;

Checkpoint::Tensors bind_tensors(StateDict state, const StorageOffsets& offsets, const File& file) {
  Checkpoint::Tensors tensors;
  for (auto& [name, view] : state.tensors) {
    view.tensor.file = &file;
    view.tensor.offset += offsets.at(view.storage);
    tensors.emplace(name, std::move(view.tensor));
  }
  return tensors;
}

// One folder, of any name, holds data.pkl, and data/KEY for each storage.
Checkpoint::Tensors read_archive(const File& file) {
  const ZipArchive archive(file);
  const std::string folder = archive.first_name().substr(0, archive.first_name().find('/') + 1);
  const auto member = [&](const std::string& name) {
    const std::optional<Region> region = archive.find(folder + name);
    if (!region) throw Error("its zip archive lacks {}", printable(folder + name));
    return *region;
  };
  if (const std::optional<Region> order = archive.find(folder + "byteorder")) {
    constexpr std::string_view kLittle = "little";
    if (order->size != kLittle.size() || read_text(file, order->offset, order->size) != kLittle) {
      throw Error("its numbers are not little-endian");
    }
  }
  Cursor cursor(file, member("data.pkl"));
  StateDict state = read_state_dict(cursor, file.size());
  StorageOffsets offsets;
  for (const auto& [key, storage] : state.storages) {
    const Region region = member("data/" + key);
    if (region.size != storage.bytes) {
      throw Error("storage {} has {} bytes, but should have {}", printable(key), region.size,
                  storage.bytes);
    }
    offsets[key] = region.offset;
  }
  return bind_tensors(std::move(state), offsets, file);
}

Pickle read_plain_pickle(Cursor& cursor) {
  return {cursor, [](std::string_view) { return false; }};
}

// Five pickles: a magic number, a version, facts about the machine, the state dict, and the keys of
// the storages. Those follow in that order, each after its length, and always little-endian.
Checkpoint::Tensors read_legacy(const File& file) {
  constexpr std::string_view kMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr int64_t kVersion = 1001;
  Cursor cursor(file, 0);
  if (read_plain_pickle(cursor).root().text != kMagic ||
      read_plain_pickle(cursor).root().integer != kVersion) {
    throw Error("it is a pickle, but torch.save did not write it");
  }
  read_plain_pickle(cursor);
  StateDict state = read_state_dict(cursor, file.size());
  const Pickle keys = read_plain_pickle(cursor);
  StorageOffsets offsets;
  for (const Pickle::Object* key : keys.root().items) {
    const auto storage = state.storages.find(key->text);
    if (storage == state.storages.end() || cursor.number(8) != storage->second.count) {
      throw Error("storage {} is not as its pickle describes it", printable(key->text));
    }
    offsets[key->text] = cursor.skip(storage->second.bytes).offset;
  }
  for (const auto& [key, storage] : state.storages) {
    if (!offsets.contains(key)) throw Error("it lacks storage {}", printable(key));
  }
  return bind_tensors(std::move(state), offsets, file);
}

}  // namespace

Checkpoint::Tensors read_torch_file(const File& file) try {
  const std::string start(Cursor(file, 0).bytes(4));
  if (start == "PK\3\4") return read_archive(file);
  if (const auto instead = diagnose(file)) throw Error("{}", *instead);
  if (start.starts_with('\x80')) return read_legacy(file);
  throw Error("it is neither a zip archive nor a pickle");
} catch (const Error& fault) {
  throw Error("cannot read {} as PyTorch weights: {}", file.path().string(), fault.what());
}

}  // namespace quire::hub
