#include "hub/state_dict.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/error.h"
#include "hub/pickle.h"

namespace quire::hub {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;
using Items = std::span<const Object* const>;

// A pickle can use one object many times over, so its own size does not bound these.
constexpr size_t kMaxTensors = 1 << 16;
constexpr size_t kMaxNameBytes = 512;
constexpr size_t kMaxRank = 16;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kTensorClass = "torch.Tensor";
constexpr std::string_view kTensorV1 = "torch._utils._rebuild_tensor";
constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kTensorWithState = "torch._tensor._rebuild_from_type_v2";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";

struct ElementType {
  std::string_view global;  // A class of storage, or the dtype of a tensor whose storage has none.
  std::string_view name;    // As in safetensors.
  uint64_t width;
  std::optional<DType> type;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"torch.BFloat16Storage", "BF16", 2, DType::bf16},
    {"torch.HalfStorage", "F16", 2, DType::f16},
    {"torch.FloatStorage", "F32", 4, DType::f32},
    {"torch.DoubleStorage", "F64", 8},
    {"torch.ComplexFloatStorage", "C64", 8},
    {"torch.ComplexDoubleStorage", "C128", 16},
    {"torch.BoolStorage", "BOOL", 1},
    {"torch.CharStorage", "I8", 1},
    {"torch.ShortStorage", "I16", 2},
    {"torch.IntStorage", "I32", 4},
    {"torch.LongStorage", "I64", 8},
    {"torch.ByteStorage", "U8", 1},
    {"torch.storage.UntypedStorage", "U8", 1},
    {"torch.uint16", "U16", 2},
    {"torch.uint32", "U32", 4},
    {"torch.uint64", "U64", 8},
    {"torch.float8_e4m3fn", "F8_E4M3", 1},
    {"torch.float8_e5m2", "F8_E5M2", 1},
    {"torch.float8_e8m0fnu", "F8_E8M0", 1},
    {"torch.float8_e4m3fnuz", "F8_E4M3FNUZ", 1},
    {"torch.float8_e5m2fnuz", "F8_E5M2FNUZ", 1},
});

const ElementType* find_element_type(std::string_view global) {
  const auto* found = std::ranges::find(kElementTypes, global, &ElementType::global);
  return found == kElementTypes.end() ? nullptr : found;
}

bool is_known(std::string_view global) {
  constexpr std::array kOthers{kOrderedDict, kTensorClass,     kTensorV1,  kTensorV2,
                               kTensorV3,    kTensorWithState, kParameter, kParameterWithState};
  return find_element_type(global) != nullptr || std::ranges::count(kOthers, global) > 0;
}

bool is_call(const Object& object, std::string_view global) {
  return object.kind == Kind::call && object.text == global;
}

Items as_items(const Object& object, size_t least, size_t most, std::string_view what) {
  if (object.kind != Kind::sequence || object.items.size() < least || object.items.size() > most) {
    throw Error("{} is not a list of {} to {} values", what, least, most);
  }
  return object.items;
}

int64_t as_size(const Object& object, std::string_view what) {
  if (object.kind != Kind::integer || object.integer < 0) throw Error("{} is not a size", what);
  return object.integer;
}

std::vector<int64_t> as_sizes(const Object& object, std::string_view what) {
  std::vector<int64_t> sizes;
  for (const Object* item : as_items(object, 0, kMaxRank, what)) {
    sizes.push_back(as_size(*item, "an extent or a stride"));
  }
  return sizes;
}

const std::string& as_name(const Object& object) {
  if (object.kind != Kind::string || object.text.size() > kMaxNameBytes) {
    throw Error("a key is not a string of up to {} bytes", kMaxNameBytes);
  }
  return object.text;
}

const ElementType& as_element_type(const Object& object) {
  const ElementType* element =
      object.kind == Kind::global ? find_element_type(object.text) : nullptr;
  if (element == nullptr) throw Error("a type of element is unknown");
  return *element;
}

uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t addend = 0) {
  uint64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, addend, &result)) {
    throw Error("a size is impossibly large");
  }
  return result;
}

struct StorageReference {
  std::string key;
  const ElementType* element;
  StateDict::Storage size;
};

// ("storage", class, key, device, count), to which the legacy format adds None.
StorageReference as_storage(const Object& object) {
  if (object.kind != Kind::persistent) throw Error("it has no storage");
  const Items id = as_items(*object.argument, 1, 6, "a reference to a storage");
  if (id.size() < 5 || id[0]->text != "storage") throw Error("it refers to more than storages");
  if (id.size() == 6 && id[5]->kind != Kind::none) {
    throw Error("it has a view of a storage, as before PyTorch 1.0; save it again");
  }
  const ElementType& element = as_element_type(*id[1]);
  const uint64_t count = as_size(*id[4], "the length of a storage");
  return {as_name(*id[2]), &element, {count, multiply_add(count, element.width)}};
}

struct Rebuild {
  std::string_view function;
  const Object* arguments;
};

// The call that makes a tensor's values, inside those that add a class or attributes.
Rebuild unwrap(const Object& value) {
  const Object* call = &value;
  if (is_call(*call, kParameter) || is_call(*call, kParameterWithState)) {
    call = as_items(*call->argument, 3, 4, "a parameter")[0];
  }
  if (call->kind != Kind::call) return {};
  if (call->text != kTensorWithState) return {call->text, call->argument};
  const Items parts = as_items(*call->argument, 4, 4, "a tensor with attributes");
  if (parts[0]->kind != Kind::global || parts[1]->text != kTensorClass) return {};
  return {parts[0]->text, parts[2]};
}

bool is_contiguous(const StoredTensor& tensor) {
  uint64_t expected = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (tensor.shape[axis] != 1 && std::cmp_not_equal(tensor.strides[axis], expected)) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

// Checks that a tensor which starts at element `first` of a storage lies within it.
void place(StoredTensor& tensor, uint64_t first, uint64_t width, uint64_t storage_bytes,
           uint64_t file_size) {
  if (tensor.shape.size() != tensor.strides.size()) throw Error("its strides do not fit its shape");
  uint64_t bytes = width;
  for (const int64_t extent : tensor.shape) bytes = multiply_add(bytes, extent);
  if (bytes == 0) return tensor.strides.clear();

  uint64_t last = first;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    last = multiply_add(tensor.shape[axis] - 1, tensor.strides[axis], last);
  }
  if (last >= storage_bytes / width) throw Error("it reaches outside its storage");
  // With strides of zero, a few bytes could pass for any size.
  if (bytes > file_size) throw Error("it takes {} bytes, more than the whole file", bytes);
  tensor.offset = first * width;
  if (is_contiguous(tensor)) tensor.strides.clear();
}

// The arguments are storage, offset, shape and strides. Version 2 adds two that are for training,
// and version 3 the dtype. After those may come flags.
StateDict::View as_view(const Object& value, uint64_t file_size) {
  const auto [function, arguments] = unwrap(value);
  if (function != kTensorV1 && function != kTensorV2 && function != kTensorV3) {
    throw Error("it is not a tensor, so the file holds more than a model's state dict");
  }
  const size_t count = function == kTensorV1 ? 4 : function == kTensorV2 ? 6 : 7;
  const Items parts = as_items(*arguments, count, count + 1, "its description");
  if (parts.size() > count && !parts[count]->items.empty()) {
    throw Error("it is a negated or conjugated view; save a clone of it");
  }
  const StorageReference storage = as_storage(*parts[0]);
  const ElementType& element =
      function == kTensorV3 ? as_element_type(*parts[6]) : *storage.element;
  StoredTensor tensor{.type_name = std::string(element.name),
                      .type = element.type,
                      .shape = as_sizes(*parts[2], "its shape"),
                      .strides = as_sizes(*parts[3], "its set of strides")};
  place(tensor, as_size(*parts[1], "its offset"), element.width, storage.size.bytes, file_size);
  return {storage.key, std::move(tensor)};
}

// Keys and values in turn.
std::vector<const Object*> as_entries(const Object& dict) {
  if (dict.kind == Kind::dict) return dict.items;
  if (!is_call(dict, kOrderedDict)) throw Error("it holds no dict of tensors");
  std::vector<const Object*> entries;
  // Python 2 passes the entries to the constructor.
  for (const Object* pairs : as_items(*dict.argument, 0, 1, "the start of a dict")) {
    for (const Object* pair : as_items(*pairs, 0, kMaxTensors, "a dict")) {
      const Items entry = as_items(*pair, 2, 2, "an entry of a dict");
      entries.insert(entries.end(), entry.begin(), entry.end());
    }
  }
  entries.insert(entries.end(), dict.items.begin(), dict.items.end());
  return entries;
}

}  // namespace

StateDict read_state_dict(Cursor& cursor, uint64_t file_size) {
  const Pickle pickle(cursor, is_known);
  StateDict state;
  for (const Object& object : pickle.objects()) {
    if (object.kind != Kind::persistent) continue;
    const StorageReference storage = as_storage(object);
    if (state.storages.try_emplace(storage.key, storage.size).first->second != storage.size) {
      throw Error("storage {} has two sizes", printable(storage.key));
    }
  }
  const std::vector<const Object*> entries = as_entries(pickle.root());
  if (entries.size() / 2 > kMaxTensors) throw Error("it has over {} tensors", kMaxTensors);
  for (size_t i = 0; i < entries.size(); i += 2) {
    const std::string& name = as_name(*entries[i]);
    if (entries[i + 1]->kind == Kind::none) continue;  // A module's empty "_extra_state".
    try {
      if (!state.tensors.emplace(name, as_view(*entries[i + 1], file_size)).second) {
        throw Error("it comes twice");
      }
    } catch (const Error& fault) {
      throw Error("entry {}: {}", printable(name), fault.what());
    }
  }
  return state;
}

}  // namespace quire::hub
