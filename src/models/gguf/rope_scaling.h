#pragma once

#include <string_view>

#include "base/json.h"
#include "hub/gguf.h"
#include "models/gguf/keys.h"

namespace quire::models {

// The `rope_scaling` of a config.json, or null.
Json gguf_rope_scaling(const hub::Gguf& gguf, GgufKeys& keys);

// Whether this tensor is a part of that, and so no weight.
bool is_rope_tensor(std::string_view name);

}  // namespace quire::models
