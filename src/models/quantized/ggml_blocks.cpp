#include "models/quantized/ggml_blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/rounding.h"

namespace quire::models {
namespace {

// A block, and where its first column goes.
struct Block {
  const uint8_t* __restrict data;
  QuantizedRows& out;
  int row;
  int column;

  F16 half(int offset) const {
    return {static_cast<uint16_t>(data[offset] | data[offset + 1] << 8)};
  }
  uint8_t* codes() const { return out.codes(row) + column; }
  F16* halves(int slab = 0) const { return out.halves(row, column / kSlab + slab); }
  uint8_t* bytes(int slab) const { return out.bytes(row, column / kSlab + slab); }
  int group() const { return column % kSlab / 32; }
};

// The low halves of `count` bytes, and then their high halves.
void split_bytes(const uint8_t* __restrict bytes, int count, uint8_t* __restrict codes) {
  for (int i = 0; i < count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[count + i] = bytes[i] >> 4;
  }
}

void read_q8_0(const Block& block) {
  block.halves()[block.group()] = block.half(0);
  uint8_t* __restrict codes = block.codes();
  for (int i = 0; i < 32; ++i) codes[i] = block.data[2 + i] ^ 0x80;
}

// A scale, perhaps the weight of code 0, perhaps the fifth bits, and the low bits.
template <int kBits, bool kAffine>
void read_small(const Block& block) {
  block.halves()[block.group()] = block.half(0);
  if (kAffine) block.halves()[kSlab / 32 + block.group()] = block.half(2);
  const uint8_t* rest = block.data + (kAffine ? 4 : 2);
  uint8_t* codes = block.codes();
  split_bytes(rest + (kBits == 5 ? 4 : 0), 16, codes);
  for (int i = 0; kBits == 5 && i < 32; ++i) codes[i] |= (rest[i / 8] >> i % 8 & 1) << 4;
}

// Two fp16 numbers, eight scales and eight minima in 6 bits, perhaps the fifth bits, and the low
// bits.
template <int kBits>
void read_nested_affine(const Block& block) {
  const uint8_t* packed = block.data + 4;
  for (int slab = 0; slab < 2; ++slab) {
    block.halves(slab)[0] = block.half(0);
    block.halves(slab)[1] = block.half(2);
  }
  for (int i = 0; i < 8; ++i) {
    block.bytes(0)[i] = packed[i] & 63;
    block.bytes(1)[i] = (packed[8 + i % 4] >> i / 4 * 4 & 15) | packed[i] >> 6 << 4;
  }
  const uint8_t* high = packed + 12;
  const uint8_t* low = high + (kBits == 5 ? 32 : 0);
  uint8_t* codes = block.codes();
  for (ptrdiff_t i = 0; i < 4; ++i) split_bytes(low + 32 * i, 32, codes + 64 * i);
  for (int group = 0; kBits == 5 && group < 8; ++group) {
    for (int i = 0; i < 32; ++i) codes[32 * group + i] |= (high[i] >> group & 1) << 4;
  }
}

// The low bits, the high bits, sixteen scales in bytes, and one fp16 number.
void read_q6_k(const Block& block) {
  for (ptrdiff_t slab = 0; slab < 2; ++slab) {
    uint8_t* codes = block.codes() + slab * kSlab;
    split_bytes(block.data + 64 * slab, 64, codes);
    const uint8_t* high = block.data + 128 + 32 * slab;
    for (int part = 0; part < 4; ++part) {
      for (int i = 0; i < 32; ++i) codes[32 * part + i] |= (high[i] >> 2 * part & 3) << 4;
    }
    std::memcpy(block.bytes(static_cast<int>(slab)), block.data + 192 + 8 * slab, 8);
    block.halves(static_cast<int>(slab))[0] = block.half(208);
  }
}

struct BlockType {
  std::string_view name;
  int columns;
  int bytes;
  Scheme scheme;
  void (*read)(const Block&);
};

constexpr auto kBlockTypes = std::to_array<BlockType>({
    {"Q4_0", 32, 18, {Code::int4, Scaling::group, 32}, read_small<4, false>},
    {"Q4_1", 32, 20, {Code::int4, Scaling::affine, 32}, read_small<4, true>},
    {"Q5_0", 32, 22, {Code::int5, Scaling::group, 32}, read_small<5, false>},
    {"Q5_1", 32, 24, {Code::int5, Scaling::affine, 32}, read_small<5, true>},
    {"Q8_0", 32, 34, {Code::int8, Scaling::group, 32}, read_q8_0},
    {"Q4_K", 256, 144, {Code::int4, Scaling::nested_affine, 32}, read_nested_affine<4>},
    {"Q5_K", 256, 176, {Code::int5, Scaling::nested_affine, 32}, read_nested_affine<5>},
    {"Q6_K", 256, 210, {Code::int6, Scaling::nested, 16}, read_q6_k},
});

class BlockMatrix final : public StoredMatrix {
 public:
  BlockMatrix(const hub::StoredTensor& tensor, const BlockType& type)
      : tensor_(tensor), type_(type) {}

  QuantizedRows read(int64_t first_row, int rows, Range columns) const override {
    const auto bytes_of = [&](int64_t count) { return count / type_.columns * type_.bytes; };
    const int first = columns.first / type_.columns * type_.columns;
    const int width = round_up(columns.end(), type_.columns) - first;
    std::vector<uint8_t> data(rows * bytes_of(width));
    const int runs = width == shape.inputs ? 1 : rows;
    for (int run = 0; run < runs; ++run) {
      tensor_.file->read(tensor_.offset + bytes_of((first_row + run) * shape.inputs + first),
                         std::as_writable_bytes(
                             std::span(data).subspan(run * bytes_of(width), data.size() / runs)));
    }
    QuantizedRows out(type_.scheme, rows, width);
    const uint8_t* next = data.data();
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < width; column += type_.columns, next += type_.bytes)
        type_.read({next, out, row, column});
    }
    const std::span scales(out.halves(0),
                           static_cast<size_t>(rows) * out.slabs() * type_.scheme.halves());
    if (std::ranges::any_of(scales, [](F16 scale) { return (scale.bits & 0x7c00) == 0x7c00; }))
      throw Error("{} holds a scale that is not finite", tensor_.file->path().string());
    return std::move(out).cut({columns.first - first, columns.count});
  }

 private:
  const hub::StoredTensor& tensor_;
  const BlockType& type_;
};

}  // namespace

std::unique_ptr<StoredMatrix> open_ggml_blocks(const hub::StoredTensor& tensor, MatrixShape shape) {
  const auto* type = std::ranges::find(kBlockTypes, tensor.type_name, &BlockType::name);
  if (type == kBlockTypes.end() || shape.inputs % type->columns != 0) return nullptr;
  auto matrix = std::make_unique<BlockMatrix>(tensor, *type);
  matrix->shape = shape;
  matrix->quantization.scheme = type->scheme;
  matrix->tensors = {&tensor};
  return matrix;
}

std::string ggml_block_types() {
  std::string names = "F32, F16, BF16";
  for (const BlockType& type : kBlockTypes) names.append(", ").append(type.name);
  return names;
}

}  // namespace quire::models
