#include "base/json.h"

#include <unordered_map>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace quire {
namespace {

// The library's own builder searches an ordered object for every key that it adds, which takes
// minutes on a vocabulary.
class DocumentBuilder final : public nlohmann::json_sax<Json> {
 public:
  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return add(close().values); }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& value = seen[members.keys[i]];
      if (value == nullptr) value = &object.emplace_back(members.keys[i], nullptr).second;
      *value = std::move(members.values[i]);  // The last of a repeated key wins, as in Python.
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::detail::exception& fault) override {
    std::string_view message = fault.what();
    message.remove_prefix(message.find("] ") + 2);
    throw Error("{}", message.substr(0, kMaxMessage));
  }

 private:
  static constexpr size_t kMaxDepth = 256;
  static constexpr size_t kMaxMessage = 240;  // The library quotes the whole of a bad token.

  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() == kMaxDepth) throw Error("nested more than {} levels deep", kMaxDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container finished = std::move(open_.back());
    open_.pop_back();
    return finished;
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  Json root_;
  std::vector<Container> open_;
};

// Infinity becomes the largest double and NaN becomes null.
std::string without_python_constants(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!quoted && text.substr(i).starts_with("Infinity")) {
      result += "1.7976931348623157e308";
      i += 7;
    } else if (!quoted && text.substr(i).starts_with("NaN")) {
      result += "null";
      i += 2;
    } else if (quoted && text[i] == '\\') {
      result += text.substr(i++, 2);
    } else {
      quoted ^= text[i] == '"';
      result += text[i];
    }
  }
  return result;
}

}  // namespace

Json parse_json(std::string_view text) {
  DocumentBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json(const std::filesystem::path& file) {
  const std::string text = without_python_constants(read_file(file));
  try {
    return parse_json(text);
  } catch (const Error& fault) {
    throw Error("{} is not valid JSON: {}", file.string(), fault.what());
  }
}

std::string dump_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace quire
