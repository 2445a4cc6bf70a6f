#pragma once

#include "text/jinja/syntax.h"

namespace quire::text::jinja {

// Throws a Refusal, or an Error that names the template and the line. Any number of threads may
// render one Syntax. The deepest recursion allowed takes about 1 MiB of stack.
std::string render(const Syntax& syntax, const Dict& variables, Limits limits = {});

}  // namespace quire::text::jinja
