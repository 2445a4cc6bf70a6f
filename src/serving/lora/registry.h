#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"
#include "program/adapter.h"
#include "serving/engine_options.h"

namespace quire::serving::lora {

// There is no such folder, and the Hub does not give it.
class MissingAdapter : public RequestError {
 public:
  using RequestError::RequestError;
};

// The adapters that requests can name. Those used last stay in host memory, and the others are read
// again when they are needed. A request keeps its own, whatever happens here. Any number of threads
// may use it.
class Registry {
 public:
  using Read = std::function<std::map<Site, LowRank>(const std::filesystem::path&)>;
  using Held = std::shared_ptr<const Adapter>;

  Registry(const EngineOptions& options, Read read);

  // Downloads and checks it, and then gives it `key`. Throws a RequestError, and then nothing has
  // changed. Unless it `replaces`, a key that is taken is such a fault.
  Held add(const std::string& key, const AdapterSource& source, bool replaces);
  bool remove(const std::string& key);

  bool contains(const std::string& key) const;
  // Null for an unknown key. Throws an Error if its files have gone or changed.
  Held find(const std::string& key);
  std::vector<AdapterSource> list() const;

  // The model's weights are other ones, so each must be read again.
  void forget_contents();

 private:
  using Stamp = std::vector<std::filesystem::file_time_type>;

  struct Entry {
    AdapterSource source;
    std::filesystem::path folder;
    uint64_t serial;
    Stamp stamp;
    std::mutex reading;
    std::weak_ptr<const Adapter> contents;  // Under the registry's mutex.
  };

  static Stamp stamp_of(const std::filesystem::path& folder);
  Held contents_of(Entry& entry);
  void keep(const Held& adapter);

  AdapterOptions options_;
  hub::ModelReference hub_;
  Read read_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  uint64_t model_version_ = 0;
  std::list<Held> kept_;  // The last used first.
};

}  // namespace quire::serving::lora
