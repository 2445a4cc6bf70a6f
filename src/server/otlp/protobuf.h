#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace quire::server::otlp {

// A protobuf message, written field by field.
class Message {
 public:
  Message& integer(int field, uint64_t value) {
    tag(field, Wire::varint);
    varint(value);
    return *this;
  }

  Message& fixed64(int field, uint64_t value) {
    tag(field, Wire::fixed64);
    for (int shift = 0; shift < 64; shift += 8) wire_ += static_cast<char>(value >> shift);
    return *this;
  }

  Message& real(int field, double value) { return fixed64(field, std::bit_cast<uint64_t>(value)); }

  Message& bytes(int field, std::string_view value) {
    tag(field, Wire::sized);
    varint(value.size());
    wire_ += value;
    return *this;
  }

  Message& message(int field, const Message& value) { return bytes(field, value.wire_); }

  const std::string& wire() const { return wire_; }

 private:
  enum class Wire { varint, fixed64, sized };

  void tag(int field, Wire type) { varint(field << 3 | static_cast<int>(type)); }

  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) wire_ += static_cast<char>(value | 0x80);
    wire_ += static_cast<char>(value);
  }

  std::string wire_;
};

}  // namespace quire::server::otlp
