#pragma once

#include <string_view>

#include "base/error.h"

namespace quire::text::jinja {

// A failed operation on values. The parser or interpreter turns it into an Error with a line.
class Fault : public Error {
 public:
  using Error::Error;
};

// For what Jinja would accept and this engine does not.
[[noreturn]] inline void unsupported(std::string_view what) {
  throw Fault("{} is not supported", what);
}

[[noreturn]] inline void fail_at(std::string_view origin, int line, const Fault& fault) {
  throw Error("{}, line {}: {}", origin, line, fault.what());
}

}  // namespace quire::text::jinja
