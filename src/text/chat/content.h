#pragma once

#include <functional>
#include <string>

#include "base/json.h"

namespace quire::text {

// Whether a template should get a message's content as a list of parts. `render` takes variables
// and throws an Error if the template fails.
bool prefers_content_parts(const std::function<std::string(const Json&)>& render);

}  // namespace quire::text
