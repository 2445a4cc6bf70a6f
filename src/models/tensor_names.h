#pragma once

// What checkpoints call the tensors that a family declares.

#include <string>
#include <string_view>
#include <vector>

namespace quire::models {

// The names that a tensor may be stored under, the likeliest first.
std::vector<std::string> spellings(std::string_view name);

// Whether checkpoints are known to have this tensor, although no text model needs it.
bool is_known_spare(std::string_view name);

// Whether this is the matrix that gives logits, which checkpoints may store although it is tied.
bool is_head_weight(std::string_view name);

// "a.b" for "a.b.weight".
inline std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

}  // namespace quire::models
