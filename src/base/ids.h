#pragma once

#include <cstdint>
#include <type_traits>

namespace quire {

enum class TokenId : int32_t {};
enum class PageId : int32_t {};      // A page of the cache.
enum class HostPageId : int32_t {};  // Its place in host memory.
enum class RowId : int32_t {};       // A running request's place on the device.
enum class RequestId : uint64_t {};

inline constexpr TokenId kNoToken{-1};

template <typename Id>
  requires std::is_enum_v<Id>
constexpr std::underlying_type_t<Id> raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

}  // namespace quire
