#pragma once

#include <csetjmp>
#include <optional>
#include <utility>

#include "base/error.h"

namespace quire::media {

// Carries an Error out through a C library, whose callbacks may neither throw nor return.
class Escape {
 public:
  // Nothing within `calls` may need a destructor.
  void run(const auto& calls) {
    if (setjmp(target_) != 0) throw Error(*fault_);
    calls();
  }

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
    fault_.emplace(message, std::forward<Args>(args)...);
    std::longjmp(target_, 1);
  }

 private:
  std::jmp_buf target_;
  std::optional<Error> fault_;
};

}  // namespace quire::media
