#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace quire {

// Something that the user can mend: a flag, a file, the machine. The message names the cause.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

// One request is at fault, and `field` says where. No other request is affected.
class RequestError : public Error {
 public:
  template <typename... Args>
  RequestError(std::string field, fmt::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), field_(std::move(field)) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

[[noreturn]] void broken_invariant(std::string_view condition, const char* file, int line);

}  // namespace quire

// Stops the process, in every build type. For bugs in Quire, never for bad input.
#define QUIRE_CHECK(...) \
  ((__VA_ARGS__) ? void() : ::quire::broken_invariant(#__VA_ARGS__, __FILE__, __LINE__))
