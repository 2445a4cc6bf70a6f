#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace quire {

// An environment variable. One that is set to nothing counts as absent.
inline std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// Whether the variable is 1, true, yes or on, in either case.
bool environment_switch(const char* name);

}  // namespace quire
