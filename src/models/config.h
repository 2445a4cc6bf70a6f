#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace quire::models {

// An object of config.json. Null counts as absent, and every error names the file and the key.
class Config {
 public:
  // `overrides`, unless empty, is a JSON object whose members replace the file's. Wherever
  // the file has `rope_theta`, it is found at the top.
  static Config read(const std::filesystem::path& file, std::string_view overrides = {});
  static Config parse(std::string_view text);

  bool has(std::string_view key) const;
  // For the few keys whose null means "off" and whose absence means a default.
  bool is_null(std::string_view key) const;

  // T is bool, int, double, std::string, Config, or a vector of int or std::string. A single
  // value serves as a vector of one.
  template <typename T>
  std::optional<T> find(std::string_view key) const;

  // Positive, and required unless there is a fallback.
  int count(std::string_view key, std::optional<int> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;

  bool flag(std::string_view key) const;

  // Throws "FILE: KEY is VALUE, but `reason`".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  Config(std::shared_ptr<const Json> object, std::string prefix);

  const Json* member(std::string_view key) const;
  Config child(std::string_view key, const Json& value) const;

  std::shared_ptr<const Json> object_;
  std::string prefix_;  // Of a key, in a message: "config.json: rope_scaling."
};

}  // namespace quire::models
