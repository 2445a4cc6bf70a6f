#pragma once

#include "text/jinja/syntax.h"

namespace quire::text::jinja {

// Throws an Error that names the template and the line, or that holds only the words given to
// raise_exception. Any number of threads may render one Syntax.
std::string render(const Syntax& syntax, const Dict& variables, Limits limits = {});

}  // namespace quire::text::jinja
