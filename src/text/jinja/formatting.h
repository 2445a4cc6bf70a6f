#pragma once

#include "text/jinja/arguments.h"

namespace quire::text::jinja {

// Python's `format % values`.
std::string format_percent(const String& format, const Value& values);

// Python's `format.format(...)`.
std::string format_braces(std::string_view format, const Arguments& arguments);

}  // namespace quire::text::jinja
