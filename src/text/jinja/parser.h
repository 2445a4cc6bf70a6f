#pragma once

#include "text/jinja/syntax.h"

namespace quire::text::jinja {

// Throws an Error that names `origin` and the line.
std::unique_ptr<const Syntax> parse(std::string_view source, std::string origin);

}  // namespace quire::text::jinja
