#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace quire::serving {

// A value in a request, with the path that errors call it by. Null stands for absent.
struct RequestNode {
  const Json& value;
  std::string path;

  bool present() const { return !value.is_null(); }

  void expect(bool holds, std::string_view what) const {
    if (!holds) throw RequestError(path, "{} must be {}.", path, what);
  }

  RequestNode operator[](const char* key) const {
    static const Json absent;
    expect(value.is_object(), "an object");
    const auto member = value.find(key);
    return {member == value.end() ? absent : *member, path + '.' + key};
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    expect(value.is_array(), "a list");
    for (size_t i = 0; i < value.size(); ++i)
      visit(RequestNode{value[i], fmt::format("{}[{}]", path, i)});
  }

  const std::string& text() const {
    expect(value.is_string(), "a string");
    return value.get_ref<const std::string&>();
  }
};

}  // namespace quire::serving
