#pragma once

// The module quire._native. The package around it is what users call.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "library/session.h"
#include "python/gil.h"

// A token is a plain int.
template <>
struct nanobind::detail::type_caster<quire::TokenId> {
  NB_TYPE_CASTER(quire::TokenId, const_name("int"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<int32_t> number;
    if (!number.from_python(source, flags, cleanup)) return false;
    value = quire::TokenId{number.value};
    return true;
  }

  static handle from_cpp(quire::TokenId token, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyLong_FromLong(quire::raw(token));
  }
};

namespace quire::python {

namespace nb = nanobind;

using SessionClass = nb::class_<library::Session>;
using WithoutGil = nb::call_guard<ReleasedGil>;

struct HeldAttachments {
  serving::Attachments attachments;
  std::shared_ptr<const Json> changes;  // They point to it.
};

void bind_media(nb::module_& module);
void bind_outputs(nb::module_& module);
void bind_text(SessionClass& session);
void bind_weights(nb::module_& module, SessionClass& session);

}  // namespace quire::python
