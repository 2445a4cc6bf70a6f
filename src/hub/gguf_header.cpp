#include "hub/gguf_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/rounding.h"
#include "hub/weight_file.h"

namespace quire::hub {
namespace {

// Far beyond any real file. They keep a damaged one from taking all memory.
constexpr uint64_t kMaxEntries = 1 << 16;
constexpr uint64_t kMaxElements = 1 << 22;
constexpr uint64_t kMaxName = 1 << 10;
constexpr uint64_t kMaxText = 1 << 27;

struct TensorType {
  uint64_t id;
  std::string_view name;
  int64_t elements;  // Of a block.
  uint64_t bytes;
  std::optional<DType> type;
};

constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4, DType::f32},
    {1, "F16", 1, 2, DType::f16},
    {30, "BF16", 1, 2, DType::bf16},
    {2, "Q4_0", 32, 18},
    {3, "Q4_1", 32, 20},
    {6, "Q5_0", 32, 22},
    {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},
    {9, "Q8_1", 32, 36},
    {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},
    {12, "Q4_K", 256, 144},
    {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4},
    {27, "I64", 1, 8},
    {28, "F64", 1, 8},
    {29, "IQ1_M", 256, 56},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
    {42, "Q2_0", 64, 18},
    {43, "F8_E4M3", 1, 1},
});

struct ValueType {
  enum class Kind { natural, integer, real, boolean, text, list };

  Kind kind;
  size_t bytes;  // Of a number.
};

using enum ValueType::Kind;

ValueType read_type(Cursor& cursor) {
  constexpr auto kTypes = std::to_array<ValueType>({
      {natural, 1},
      {integer, 1},
      {natural, 2},
      {integer, 2},
      {natural, 4},
      {integer, 4},
      {real, 4},
      {boolean, 1},
      {text, 0},
      {list, 0},
      {natural, 8},
      {integer, 8},
      {real, 8},
  });
  const uint64_t id = cursor.number(4);
  if (id >= kTypes.size()) throw Error("its type {} is unknown", id);
  return kTypes[id];
}

uint64_t read_count(Cursor& cursor, uint64_t limit, std::string_view what) {
  const uint64_t count = cursor.number(8);
  if (count > limit) throw Error("it claims {} {}, and at most {} are read", count, what, limit);
  return count;
}

std::string read_string(Cursor& cursor, uint64_t limit) {
  return std::string(cursor.bytes(read_count(cursor, limit, "bytes for a string")));
}

void skip_value(Cursor& cursor) {
  ValueType type = read_type(cursor);
  uint64_t count = 1;
  if (type.kind == list) {
    type = read_type(cursor);
    if (type.kind == list) throw Error("a list of lists is not supported");
    count = read_count(cursor, kMaxElements, "elements");
  }
  cursor.skip(count * type.bytes);
  for (uint64_t i = 0; type.kind == text && i < count; ++i) cursor.skip(cursor.number(8));
}

Json read_scalar(Cursor& cursor, ValueType type) {
  if (type.kind == text) return read_string(cursor, kMaxText);
  if (type.kind == list) throw Error("a list of lists is not supported");
  const uint64_t bits = cursor.number(type.bytes);
  if (type.kind == natural) return bits;
  if (type.kind == boolean) return bits != 0;
  const size_t spare = 64 - 8 * type.bytes;
  if (type.kind == integer) return static_cast<int64_t>(bits << spare) >> spare;
  const double number = type.bytes == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                                        : std::bit_cast<double>(bits);
  if (!std::isfinite(number)) throw Error("it holds {}", number);
  return number;
}

Json read_value(Cursor& cursor) {
  const ValueType outer = read_type(cursor);
  if (outer.kind != list) return read_scalar(cursor, outer);
  const ValueType type = read_type(cursor);
  Json::array_t elements(read_count(cursor, kMaxElements, "elements"));
  for (Json& element : elements) element = read_scalar(cursor, type);
  return elements;
}

void read_version(const File& file, Cursor& cursor) {
  if (file.size() >= 4 && cursor.bytes(4) != "GGUF")
    throw Error("{}", diagnose(file).value_or("it does not begin as a GGUF file does"));
  const uint64_t version = cursor.number(4);
  if (version != 0 && version % (1 << 24) == 0)
    throw Error("it is big-endian, and only little-endian GGUF is supported");
  if (version != 2 && version != 3)
    throw Error("it is in version {} of GGUF, and only 2 and 3 are supported", version);
}

// Its offset counts from the start of the data.
StoredTensor read_tensor(const File& file, Cursor& cursor) {
  const uint64_t rank = cursor.number(4);
  if (rank < 1 || rank > 4) throw Error("it has {} dimensions", rank);
  std::vector<int64_t> shape(rank);
  for (uint64_t i = rank; i-- > 0;) {
    const uint64_t extent = cursor.number(8);
    if (extent < 1 || extent > uint64_t{std::numeric_limits<int>::max()})
      throw Error("it has a dimension of {}", extent);
    shape[i] = static_cast<int64_t>(extent);
  }
  const uint64_t id = cursor.number(4);
  const auto* type = std::ranges::find(kTensorTypes, id, &TensorType::id);
  if (type == kTensorTypes.end()) throw Error("its type {} is unknown", id);
  if (shape.back() % type->elements != 0)
    throw Error("its rows of {} are not whole blocks of {}", shape.back(), type->name);
  StoredTensor tensor{std::string(type->name), type->type, std::move(shape), &file,
                      cursor.number(8)};
  gguf_bytes(tensor);
  return tensor;
}

void place_tensors(Checkpoint::Tensors& tensors, const File& file, uint64_t start) {
  std::vector<Checkpoint::Tensors::value_type*> entries;
  entries.reserve(tensors.size());
  for (auto& entry : tensors) entries.push_back(&entry);
  std::ranges::sort(entries, {}, [](const auto* entry) { return entry->second.offset; });
  const uint64_t room = file.size() - std::min(start, file.size());
  uint64_t covered = 0;
  for (auto* entry : entries) {
    auto& [name, tensor] = *entry;
    const uint64_t size = gguf_bytes(tensor);
    if (tensor.offset < covered) throw Error("tensor {} overlaps another", printable(name));
    if (tensor.offset > room || size > room - tensor.offset) {
      throw Error("it is truncated: it has {} bytes, and tensor {} goes beyond them", file.size(),
                  printable(name));
    }
    covered = tensor.offset + size;
    tensor.offset += start;
  }
}

}  // namespace

GgufHeader::GgufHeader(const File& file) : file_(file) {
  try {
    read();
  } catch (const Error& fault) {
    throw Error("cannot read {}: {}", file.path().string(), fault.what());
  }
}

void GgufHeader::read() {
  Cursor cursor(file_, 0);
  read_version(file_, cursor);
  const uint64_t tensor_count = read_count(cursor, kMaxEntries, "tensors");
  const uint64_t key_count = read_count(cursor, kMaxEntries, "keys");
  const auto read_entries = [&](uint64_t count, std::string_view kind, const auto& add) {
    for (uint64_t i = 0; i < count; ++i) {
      const std::string name = read_string(cursor, kMaxName);
      try {
        if (!add(name)) throw Error("it is there twice");
      } catch (const Error& fault) {
        throw Error("{} {}: {}", kind, printable(name), fault.what());
      }
    }
  };
  read_entries(key_count, "key", [&](const std::string& name) {
    const uint64_t place = cursor.position();
    skip_value(cursor);
    return places_.emplace(name, place).second;
  });
  read_entries(tensor_count, "tensor", [&](const std::string& name) {
    return tensors_.emplace(name, read_tensor(file_, cursor)).second;
  });

  const Json stated = value("general.alignment");
  const uint64_t alignment = stated.is_null()              ? 32
                             : stated.is_number_unsigned() ? stated.get<uint64_t>()
                                                           : 0;
  if (!std::has_single_bit(alignment)) throw Error("general.alignment is not a power of two");
  place_tensors(tensors_, file_, round_up(cursor.position(), alignment));
}

Json GgufHeader::value(std::string_view key) const {
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  try {
    Cursor cursor(file_, place->second);
    return read_value(cursor);
  } catch (const Error& fault) {
    throw Error("{}: key {}: {}", file_.path().string(), printable(key), fault.what());
  }
}

Json GgufHeader::metadata(std::string_view prefix) const {
  const auto first = places_.lower_bound(prefix);
  const auto end = std::find_if(
      first, places_.end(), [&](const auto& place) { return !place.first.starts_with(prefix); });
  Json::object_t members;
  members.reserve(std::distance(first, end));  // Growing would copy the values.
  for (auto place = first; place != end; ++place)
    members.emplace_back(place->first, value(place->first));
  return members;
}

uint64_t gguf_bytes(const StoredTensor& tensor) {
  const auto* type = std::ranges::find(kTensorTypes, tensor.type_name, &TensorType::name);
  QUIRE_CHECK(type != kTensorTypes.end());
  uint64_t elements = 1;
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(elements, extent, &elements) || elements >> 56 != 0)
      throw Error("its shape is impossibly large");
  }
  return elements / type->elements * type->bytes;
}

}  // namespace quire::hub
