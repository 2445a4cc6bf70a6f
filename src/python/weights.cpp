#include <filesystem>

#include <nanobind/ndarray.h>

#include "python/binding.h"
#include "serving/reloader.h"

namespace quire::python {
namespace {

using Array = nb::ndarray<nb::ro, nb::device::cpu>;

struct NewWeights {
  serving::Reloader::Tensors tensors;
};

// As safetensors has it.
std::string type_name(const std::string& name, nb::dlpack::dtype type) {
  using enum nb::dlpack::dtype_code;
  const auto code = static_cast<nb::dlpack::dtype_code>(type.code);
  if (type.lanes == 1 && type.bits % 8 == 0) {
    if (code == Float8_E4M3FN) return "F8_E4M3";
    if (code == Float8_E8M0FNU) return "F8_E8M0";
    if (code == Bool) return "BOOL";
    for (const auto& [kind, prefix] :
         {std::pair{Int, "I"}, {UInt, "U"}, {Float, "F"}, {Bfloat, "BF"}}) {
      if (code == kind) return fmt::format("{}{}", prefix, type.bits);
    }
  }
  throw RequestError("", "{} has a type that no checkpoint has: DLPack's {}, of {} bits.", name,
                     type.code, type.bits);
}

// Copies what starts at `from`, over the axes from `axis` on, in row-major order.
void gather(const Array& array, size_t axis, const std::byte* from, std::vector<std::byte>& out) {
  const auto size = static_cast<int64_t>(array.itemsize());
  const bool is_run = axis + 1 == array.ndim() && array.stride(axis) == 1;
  if (is_run || axis == array.ndim()) {
    out.insert(out.end(), from, from + size * (is_run ? array.shape(axis) : 1));
    return;
  }
  for (size_t i = 0; i < array.shape(axis); ++i, from += array.stride(axis) * size)
    gather(array, axis + 1, from, out);
}

// It is copied, as a trainer goes on changing its own.
void add(NewWeights& weights, const std::string& name, const Array& array) {
  std::string type = type_name(name, array.dtype());
  std::vector<std::byte> bytes;
  {
    const ReleasedGil released;
    bytes.reserve(array.nbytes());
    gather(array, 0, static_cast<const std::byte*>(array.data()), bytes);
  }
  weights.tensors.insert_or_assign(
      name,
      hub::tensor_in_memory(std::move(type), {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                            std::move(bytes)));
}

template <typename Replace>
void replace_weights(library::Session& session, const Replace& replace) {
  session.service().replace_weights([&](serving::Reloader& reloader) {
    try {
      replace(reloader);
    } catch (const Error& fault) {
      throw RequestError("", "{}", fault.what());
    }
  });
}

}  // namespace

void bind_weights(nb::module_& module, SessionClass& session) {
  nb::class_<NewWeights>(module, "NewWeights").def(nb::init<>()).def("add", add);
  session.def(
      "take_weights",
      [](library::Session& self, const std::string& folder) {
        replace_weights(self,
                        [&](auto& reloader) { reloader.take(std::filesystem::path(folder)); });
      },
      WithoutGil());
  session.def(
      "patch_weights",
      [](library::Session& self, const NewWeights& weights) {
        replace_weights(self, [&](auto& reloader) { reloader.patch(weights.tensors); });
      },
      WithoutGil());
}

}  // namespace quire::python
