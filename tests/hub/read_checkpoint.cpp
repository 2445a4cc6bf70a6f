// read_checkpoint PIECE FOLDER... prints a line of JSON for each folder, for the tests in Python:
// the error, or each tensor's name, type, shape, stored bytes and bytes as float32. It reads PIECE
// elements at a time. Whatever comes from the file is in hexadecimal.

#include <algorithm>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "base/error.h"
#include "hub/checkpoint.h"

namespace quire::hub {
namespace {

std::string hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

std::string read_as(const StoredTensor& tensor, DType type, uint64_t piece) {
  uint64_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  std::string bytes(count * size_of(type), '\0');
  const std::span out = std::as_writable_bytes(std::span(bytes));
  for (uint64_t first = 0; first < count; first += piece) {
    const uint64_t length = std::min(piece, count - first);
    tensor.read(first, type, out.subspan(first * size_of(type), length * size_of(type)));
  }
  return hex(bytes);
}

std::string describe(const char* folder, uint64_t piece) {
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint.emplace(folder);
  } catch (const Error& fault) {
    return '"' + hex(fault.what()) + '"';
  }
  std::vector<std::string> rows;
  for (const auto& [name, tensor] : checkpoint->tensors()) {
    rows.push_back(fmt::format(R"(["{}","{}",[{}],"{}","{}"])", hex(name), tensor.type_name,
                               fmt::join(tensor.shape, ","),
                               tensor.type ? read_as(tensor, *tensor.type, piece) : "",
                               tensor.type ? read_as(tensor, DType::f32, piece) : ""));
  }
  return fmt::format("[{}]", fmt::join(rows, ","));
}

}  // namespace
}  // namespace quire::hub

int main(int argc, char** argv) {
  QUIRE_CHECK(argc >= 2);
  for (int i = 2; i < argc; ++i) {
    fmt::print("{}\n", quire::hub::describe(argv[i], std::stoull(argv[1])));
  }
}
