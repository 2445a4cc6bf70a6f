#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "hub/gguf.h"
#include "models/config.h"

namespace quire::models {

// The keys under an architecture's name, such as "llama.". It notes which have been asked for.
class GgufKeys {
 public:
  GgufKeys(const hub::Gguf& gguf, std::string_view architecture);

  // As in Config.
  template <typename T>
  std::optional<T> find(std::string_view key) {
    return config_.find<T>(take(key));
  }
  int count(std::string_view key, std::optional<int> fallback = {}) {
    return config_.count(take(key), fallback);
  }
  double positive(std::string_view key, std::optional<double> fallback = {}) {
    return config_.positive(take(key), fallback);
  }
  template <typename T>
  void require(std::string_view key, const T& value, std::string_view reason) {
    config_.require(take(key), value, reason);
  }
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) {
    config_.refuse(take(key), reason);
  }

  void refuse_unread() const;

 private:
  const std::string& take(std::string_view key);

  std::string prefix_;
  Config config_;
  std::set<std::string> taken_;
};

}  // namespace quire::models
