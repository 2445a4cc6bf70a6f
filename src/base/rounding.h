#pragma once

namespace quire {

template <typename T, typename U>
constexpr T ceil_div(T value, U divisor) {
  return static_cast<T>((value + divisor - 1) / divisor);
}

template <typename T, typename U>
constexpr T round_up(T value, U multiple) {
  return static_cast<T>(ceil_div(value, multiple) * multiple);
}

}  // namespace quire
