#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// As Python's json.dumps.
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace quire::text::jinja
