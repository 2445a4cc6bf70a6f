#include "base/dtype.h"

#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace quire {
namespace {

template <typename T>
T from_float(float value) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return to_bf16(value);
  } else if constexpr (std::is_same_v<T, F16>) {
    return to_f16(value);
  } else {
    return value;
  }
}

template <typename From, typename To>
void convert_elements(const std::byte* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    From source;
    std::memcpy(&source, from + i * sizeof(From), sizeof(From));
    const To result = from_float<To>(to_float(source));
    std::memcpy(to + i * sizeof(To), &result, sizeof(To));
  }
}

template <typename Visitor>
void with_element_type(DType type, Visitor visit) {
  switch (type) {
    case DType::f32:
      return visit(float{});
    case DType::f16:
      return visit(F16{});
    case DType::bf16:
      return visit(Bf16{});
  }
}

}  // namespace

std::string_view name_of(DType type) {
  if (type == DType::f32) return "float32";
  return type == DType::f16 ? "float16" : "bfloat16";
}

void convert(std::span<const std::byte> from, DType from_type, std::span<std::byte> to,
             DType to_type) {
  const size_t count = from.size() / size_of(from_type);
  QUIRE_CHECK(to.size() == count * size_of(to_type));
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to.data(), from.data(), from.size());
    return;
  }
  with_element_type(from_type, [&]<typename From>(From) {
    with_element_type(to_type, [&]<typename To>(To) {
      convert_elements<From, To>(from.data(), to.data(), count);
    });
  });
}

}  // namespace quire
