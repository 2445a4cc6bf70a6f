#include "backends/cpu/transpose.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace quire::cpu {
namespace {

using Words = uint32_t __attribute__((vector_size(16)));
using Halves = uint16_t __attribute__((vector_size(16)));

// The lower or the upper halves of two vectors, dealt alternately.
template <int kHalf, typename Vector, int... kLane>
Vector interleave(Vector left, Vector right, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kLanes = sizeof...(kLane);
  return __builtin_shufflevector(left, right,
                                 (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

template <typename Vector, int kSide>
void transpose_square(ByteRows<const std::byte> from, ByteRows<std::byte> to) {
  constexpr std::make_integer_sequence<int, kSide> kLanes;
  std::array<Vector, kSide> square;
  for (int i = 0; i < kSide; ++i)
    std::memcpy(&square[i], from.first + i * from.bytes, sizeof(Vector));
  for (int round = 1; round < kSide; round *= 2) {
    const std::array<Vector, kSide> old = square;
    for (int i = 0; i < kSide / 2; ++i) {
      square[2 * i] = interleave<0>(old[i], old[i + kSide / 2], kLanes);
      square[2 * i + 1] = interleave<1>(old[i], old[i + kSide / 2], kLanes);
    }
  }
  for (int i = 0; i < kSide; ++i) std::memcpy(to.first + i * to.bytes, &square[i], sizeof(Vector));
}

// Goes a cache line of each row at a time, so that both sides stay in the nearest cache.
template <typename Vector, size_t kPackBytes>
void transpose_packs(ByteRows<const std::byte> from, ByteRows<std::byte> to, int rows) {
  constexpr int kSide = sizeof(Vector) / kPackBytes;
  constexpr size_t kLineBytes = 64;
  const auto source = [&](int row, size_t byte) { return from.first + row * from.bytes + byte; };
  const auto target = [&](int row, size_t byte) {
    return to.first + byte / kPackBytes * to.bytes + row * kPackBytes;
  };
  const int whole_rows = rows / kSide * kSide;
  const size_t whole_bytes = from.bytes / kLineBytes * kLineBytes;
  for (size_t line = 0; line < whole_bytes; line += kLineBytes) {
    for (int row = 0; row < whole_rows; row += kSide) {
      for (size_t byte = line; byte < line + kLineBytes; byte += sizeof(Vector)) {
        transpose_square<Vector, kSide>({source(row, byte), from.bytes},
                                        {target(row, byte), to.bytes});
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (size_t byte = row < whole_rows ? whole_bytes : 0; byte < from.bytes; byte += kPackBytes) {
      std::memcpy(target(row, byte), source(row, byte), std::min(kPackBytes, from.bytes - byte));
    }
  }
}

}  // namespace

void transpose(ByteRows<const std::byte> from, ByteRows<std::byte> to, int rows,
               size_t pack_bytes) {
  (pack_bytes == 2 ? transpose_packs<Halves, 2> : transpose_packs<Words, 4>)(from, to, rows);
}

}  // namespace quire::cpu
