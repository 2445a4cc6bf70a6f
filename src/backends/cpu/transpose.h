#pragma once

#include <cstddef>

namespace quire::cpu {

template <typename Byte>
struct ByteRows {
  Byte* first;
  size_t bytes;  // Of each row.
};

// Pack p of row r of `from` becomes pack r of row p of `to`, for `rows` rows. A pack has 2 or 4
// bytes, and a row of `from` may end in half of one.
void transpose(ByteRows<const std::byte> from, ByteRows<std::byte> to, int rows, size_t pack_bytes);

}  // namespace quire::cpu
