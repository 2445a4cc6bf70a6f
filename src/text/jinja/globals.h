#pragma once

#include "text/jinja/namespace.h"

namespace quire::text::jinja {

// A function that Jinja or transformers gives every template, or else Undefined.
Value find_global(const String& name, Namespaces& namespaces);

}  // namespace quire::text::jinja
