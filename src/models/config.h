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
  // the file has `rope_theta`, it is found at the top. So is all of a `text_config`, whose own
  // `model_type` becomes `text_model_type`. If it has no `quantization_config`, a quantizer's own
  // file beside it becomes that.
  static Config read(const std::filesystem::path& file, std::string_view overrides = {});
  // For an object that is in that form already. Errors call it `name`.
  static Config from(Json object, const std::string& name, std::string_view overrides = {});
  static Config parse(std::string_view text);

  // Adds those members of a JSON object that this lacks.
  Config with_defaults(std::string_view defaults) const;
  // The same with those of an object of its own, which is read as a whole file would be.
  Config with_members_of(std::string_view key) const;

  bool has(std::string_view key) const;
  bool has_text(std::string_view key) const;
  bool has_object(std::string_view key) const;
  std::vector<std::string> keys() const;

  // T is bool, int, double, std::string, Config, or a vector of int, double or std::string. A
  // single value serves as a vector of one.
  template <typename T>
  std::optional<T> find(std::string_view key) const;

  // Positive, and required unless there is a fallback.
  int count(std::string_view key, std::optional<int> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;

  // A count of at most `limit`, which lies far beyond any real model and keeps the products of
  // sizes within an int.
  int bounded(std::string_view key, int limit, std::optional<int> fallback = {}) const;

  bool flag(std::string_view key, bool fallback = false) const;

  // The object whose key is this number, which may have leading zeros.
  std::optional<Config> numbered(int index) const;

  // Refuses any other key.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  // Refuses any other value than this one, or none.
  template <typename T>
  void require(std::string_view key, const T& value, std::string_view reason) const {
    if (find<T>(key).value_or(value) != value) refuse(key, reason);
  }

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
