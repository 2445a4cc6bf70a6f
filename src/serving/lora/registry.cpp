#include "serving/lora/registry.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/log.h"
#include "hub/model_files.h"

namespace quire::serving::lora {
namespace {

constexpr int kUsuallyKept = 16;

std::atomic<uint64_t> serials = 0;

Digest digest_of(const std::map<Site, LowRank>& parts) {
  Sha256 hash;
  for (const auto& [site, part] : parts) {
    const std::array head{raw(site.weight), int{site.is_table}, part.rank};
    hash.update(std::as_bytes(std::span(head))).update(part.down).update(part.up);
  }
  return hash.finish();
}

}  // namespace

Registry::Registry(const EngineOptions& options, Read read)
    : options_(options.adapters),
      hub_{.cache = options.model.cache, .token = options.model.token},
      read_(std::move(read)) {}

Registry::Held Registry::add(const std::string& key, const AdapterSource& source, bool replaces) {
  if (!options_.enabled)
    throw RequestError("", "Adapters need --enable-lora, or in Python enable_lora=True.");
  const auto check_key = [&] {
    if (!replaces && entries_.contains(key))
      throw RequestError("lora_name", "The LoRA adapter '{}' has already been loaded.",
                         source.name);
  };
  std::unique_lock lock(mutex_);
  check_key();
  lock.unlock();

  const auto entry = std::make_shared<Entry>();
  entry->source = source;
  hub::ModelReference reference = hub_;
  reference.name = source.path;
  try {
    entry->folder = std::filesystem::absolute(hub::resolve(reference, hub::Files::adapter));
  } catch (const Error& fault) {
    throw MissingAdapter("", "The LoRA adapter '{}' was not found: {}", source.name, fault.what());
  }
  entry->serial = ++serials;
  entry->stamp = stamp_of(entry->folder);
  Held adapter;
  try {
    adapter = contents_of(*entry);
  } catch (const Error& fault) {
    throw RequestError("", "{}", fault.what());
  }

  lock.lock();
  check_key();
  if (const auto old = std::exchange(entries_[key], entry)) kept_.remove(old->contents.lock());
  keep(adapter);
  log::info("Loaded the adapter {:?} from {:?}", source.name, source.path);
  return adapter;
}

bool Registry::remove(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto removed = entries_.extract(key);
  if (removed) kept_.remove(removed.mapped()->contents.lock());
  return !removed.empty();
}

bool Registry::contains(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  return entries_.contains(key);
}

Registry::Held Registry::find(const std::string& key) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  const std::shared_ptr<Entry> entry = found->second;
  lock.unlock();
  Held adapter = contents_of(*entry);
  lock.lock();
  if (const auto still = entries_.find(key); still != entries_.end() && still->second == entry)
    keep(adapter);
  return adapter;
}

std::vector<AdapterSource> Registry::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<AdapterSource> sources;
  sources.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) sources.push_back(entry->source);
  return sources;
}

void Registry::forget_contents() {
  const std::scoped_lock lock(mutex_);
  ++model_version_;
  kept_.clear();
  for (const auto& [key, entry] : entries_) entry->contents.reset();
}

Registry::Stamp Registry::stamp_of(const std::filesystem::path& folder) {
  std::error_code ignored;  // A file that is missing has a time of its own.
  Stamp stamp;
  for (const char* name : {hub::kAdapterConfig, hub::kAdapterWeights, hub::kPickledAdapterWeights})
    stamp.push_back(std::filesystem::last_write_time(folder / name, ignored));
  return stamp;
}

// It keeps its serial, and so its slot and its cached prefixes, as its files must be the same.
Registry::Held Registry::contents_of(Entry& entry) {
  const std::scoped_lock reading(entry.reading);
  std::unique_lock lock(mutex_);
  Held adapter = entry.contents.lock();
  while (!adapter) {
    const uint64_t version = model_version_;
    lock.unlock();
    try {
      Adapter read{entry.serial, entry.source.name, read_(entry.folder)};
      read.contents = digest_of(read.parts);
      adapter = std::make_shared<const Adapter>(std::move(read));
      if (stamp_of(entry.folder) != entry.stamp)
        throw Error("its files have changed. Load it again, with load_inplace");
    } catch (const Error& fault) {
      throw Error("The LoRA adapter '{}' cannot be used: {}", entry.source.name, fault.what());
    }
    lock.lock();
    if (version != model_version_) adapter = nullptr;
    entry.contents = adapter;
  }
  return adapter;
}

void Registry::keep(const Held& adapter) {
  kept_.remove(adapter);
  kept_.push_front(adapter);
  if (std::ssize(kept_) > options_.most_kept.value_or(std::max(options_.slots, kUsuallyKept)))
    kept_.pop_back();
}

}  // namespace quire::serving::lora
