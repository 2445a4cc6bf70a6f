#include "hub/safetensors.h"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "hub/weight_file.h"

namespace quire::hub {
namespace {

// A file is the length of its header, the header as JSON, and the data.
constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct ElementType {
  std::string_view name;
  uint64_t bits;
  std::optional<DType> type;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"BF16", 16, DType::bf16},
    {"F16", 16, DType::f16},
    {"F32", 32, DType::f32},
    {"F64", 64},
    {"C64", 64},
    {"BOOL", 8},
    {"I8", 8},
    {"I16", 16},
    {"I32", 32},
    {"I64", 64},
    {"U8", 8},
    {"U16", 16},
    {"U32", 32},
    {"U64", 64},
    {"F4", 4},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
});

// A tensor and its place, counted from the start of the data.
struct Entry {
  std::string name;
  StoredTensor tensor;
  uint64_t begin;
  uint64_t end;
};

uint64_t read_header_length(const File& file) {
  const std::string name = file.path().string();
  if (file.size() < kLengthBytes)
    throw Error("{} is truncated: it has {} bytes", name, file.size());
  const uint64_t length = Cursor(file, 0).number(kLengthBytes);
  if (length == 0 || length > kMaxHeaderBytes) {
    throw Error("{} is not a safetensors file: {}", name,
                diagnose(file).value_or("it does not begin with the length of a header"));
  }
  if (length > file.size() - kLengthBytes) {
    throw Error("{} is truncated: it has {} bytes, and its header alone takes {}", name,
                file.size(), kLengthBytes + length);
  }
  return length;
}

std::vector<int64_t> read_sizes(const Json& description, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() &&
           value.get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()};
  };
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    throw Error("\"{}\" is not a list of sizes", key);
  }
  return list->get<std::vector<int64_t>>();
}

uint64_t byte_count(std::span<const int64_t> shape, const ElementType& element) {
  uint64_t bits = element.bits;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) throw Error("its shape is impossibly large");
  }
  if (bits % 8 != 0) throw Error("its shape does not fill whole bytes");
  return bits / 8;
}

Entry read_entry(const std::string& name, const Json& description) {
  if (!description.contains("dtype") || !description["dtype"].is_string()) {
    throw Error("it has no \"dtype\"");
  }
  const auto type_name = description["dtype"].get<std::string>();
  const auto* element = std::ranges::find(kElementTypes, type_name, &ElementType::name);
  if (element == kElementTypes.end()) throw Error("its dtype \"{:.40}\" is unknown", type_name);

  std::vector<int64_t> shape = read_sizes(description, "shape");
  const std::vector<int64_t> offsets = read_sizes(description, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw Error("\"data_offsets\" is not a start and an end");
  }
  const uint64_t begin = offsets[0];
  const uint64_t end = offsets[1];
  if (const uint64_t needed = byte_count(shape, *element); needed != end - begin) {
    throw Error("its shape takes {} bytes, but its offsets span {}", needed, end - begin);
  }
  return {name, {type_name, element->type, std::move(shape), nullptr, 0}, begin, end};
}

// The entries in the order of their data, which they cover without gaps.
std::vector<Entry> read_entries(const Json& header) {
  if (!header.is_object()) throw Error("it is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, description] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      entries.push_back(read_entry(name, description));
    } catch (const Error& fault) {
      throw Error("tensor {:.200}: {}", name, fault.what());
    }
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::tie(entry.begin, entry.end); });
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw Error("tensor {:.200} {}", entry.name,
                  entry.begin < covered ? "overlaps another" : "follows a gap in the data");
    }
    covered = entry.end;
  }
  return entries;
}

}  // namespace

std::optional<DType> plain_type(std::string_view type_name) {
  const auto* element = std::ranges::find(kElementTypes, type_name, &ElementType::name);
  return element == kElementTypes.end() ? std::nullopt : element->type;
}

Checkpoint::Tensors read_safetensors(const File& file) {
  const std::string name = file.path().string();
  const uint64_t header_length = read_header_length(file);
  const std::string header = read_text(file, kLengthBytes, header_length);
  std::vector<Entry> entries;
  try {
    entries = read_entries(parse_json(header));
  } catch (const Error& fault) {
    throw Error("{} has a damaged header: {}", name, fault.what());
  }

  const uint64_t data_start = kLengthBytes + header_length;
  const uint64_t size = data_start + (entries.empty() ? 0 : entries.back().end);
  if (file.size() != size) {
    throw Error("{} is {}: it has {} bytes, and its header describes {}", name,
                file.size() < size ? "truncated" : "damaged", file.size(), size);
  }
  Checkpoint::Tensors tensors;
  for (Entry& entry : entries) {
    entry.tensor.file = &file;
    entry.tensor.offset = data_start + entry.begin;
    tensors.emplace(std::move(entry.name), std::move(entry.tensor));
  }
  return tensors;
}

}  // namespace quire::hub
