#pragma once

// Plain structs as bytes, member by member. Both ends are the same version of Quire, and nothing is
// stored in this form.

#include <chrono>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>

#include <boost/pfr/core.hpp>

#include "base/error.h"
#include "cluster/bytes.h"

namespace quire::cluster {
namespace wire {

template <typename T, template <typename...> typename Template>
inline constexpr bool kIs = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIs<Template<Arguments...>, Template> = true;

// Any bits are one of its values.
template <typename T>
concept Number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && !std::is_same_v<T, bool>;

template <typename T>
concept Numbers = std::ranges::contiguous_range<T> && Number<std::ranges::range_value_t<T>>;

class Writer {
 public:
  template <typename T>
  void put(const T& value) {
    if constexpr (Number<T> || std::is_same_v<T, bool>) {
      put_bytes(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
      put(value.native());
    } else if constexpr (kIs<T, std::chrono::duration>) {
      put(value.count());
    } else if constexpr (std::ranges::range<T>) {
      put(uint64_t{std::size(value)});
      if constexpr (Numbers<T>) {
        put_bytes(std::as_bytes(std::span(value)));
      } else {
        for (const auto& element : value) put(element);
      }
    } else if constexpr (kIs<T, std::optional> || kIs<T, std::shared_ptr>) {
      put(static_cast<bool>(value));
      if (value) put(*value);
    } else if constexpr (kIs<T, std::variant>) {
      put(static_cast<uint8_t>(value.index()));
      std::visit([this](const auto& any) { put(any); }, value);
    } else if constexpr (kIs<T, std::pair>) {
      put(value.first);
      put(value.second);
    } else if constexpr (!kIs<T, std::function>) {  // That stays in its process.
      boost::pfr::for_each_field(value, [this](const auto& member) { put(member); });
    }
  }

  Bytes take() { return std::move(bytes_); }

 private:
  void put_bytes(std::span<const std::byte> more) {
    bytes_.insert(bytes_.end(), more.begin(), more.end());
  }

  Bytes bytes_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <typename T>
  T get() {
    T value{};
    get(value);
    return value;
  }

  void finish() const { expect(rest_.empty()); }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (Number<T>) {
      get_bytes(std::as_writable_bytes(std::span(&value, 1)));
    } else if constexpr (std::is_same_v<T, bool>) {
      value = get<uint8_t>() != 0;
    } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
      value = get<std::string>();
    } else if constexpr (kIs<T, std::chrono::duration>) {
      value = T(get<typename T::rep>());
    } else if constexpr (std::ranges::range<T>) {
      get_range(value);
    } else if constexpr (kIs<T, std::optional>) {
      value = get<bool>() ? T(get<typename T::value_type>()) : T();
    } else if constexpr (kIs<T, std::shared_ptr>) {
      using Element = std::remove_const_t<typename T::element_type>;
      value = get<bool>() ? std::make_shared<Element>(get<Element>()) : nullptr;
    } else if constexpr (kIs<T, std::variant>) {
      get_alternative<0>(value, get<uint8_t>());
    } else if constexpr (!kIs<T, std::function>) {
      boost::pfr::for_each_field(value, [this](auto& member) { get(member); });
    }
  }

  template <typename T>
  void get_range(T& range) {
    const auto count = get<uint64_t>();
    expect(count <= rest_.size());
    if constexpr (Numbers<T>) {
      if constexpr (requires { range.clear(); }) range.resize(count);
      expect(range.size() == count);
      get_bytes(std::as_writable_bytes(std::span(range)));
    } else {
      range.clear();
      for (uint64_t i = 0; i < count; ++i) {
        if constexpr (kIs<T, std::map>) {
          get(range[get<typename T::key_type>()]);
        } else {
          range.insert(range.end(), get<typename T::value_type>());
        }
      }
    }
  }

  template <size_t kIndex, typename T>
  void get_alternative(T& value, size_t index) {
    if constexpr (kIndex == std::variant_size_v<T>) {
      expect(false);
    } else if (index == kIndex) {
      value = get<std::variant_alternative_t<kIndex, T>>();
    } else {
      get_alternative<kIndex + 1>(value, index);
    }
  }

  void get_bytes(std::span<std::byte> out) {
    expect(out.size() <= rest_.size());
    if (!out.empty()) std::memcpy(out.data(), rest_.data(), out.size());
    rest_ = rest_.subspan(out.size());
  }

  static void expect(bool holds) {
    if (!holds) throw Error("a message is damaged, or is from another version of Quire");
  }

  std::span<const std::byte> rest_;
};

}  // namespace wire

template <typename T>
Bytes encode(const T& value) {
  wire::Writer writer;
  writer.put(value);
  return writer.take();
}

// Throws an Error unless the bytes are exactly one T.
template <typename T>
T decode(std::span<const std::byte> bytes) {
  wire::Reader reader(bytes);
  T value = reader.get<T>();
  reader.finish();
  return value;
}

}  // namespace quire::cluster
