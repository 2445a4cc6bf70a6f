#pragma once

#include "base/error.h"

namespace quire::text::jinja {

// A template called raise_exception. The message is its own words and nothing else.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace quire::text::jinja
