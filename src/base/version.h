#pragma once

#include <string_view>

namespace quire {

std::string_view version();

}  // namespace quire
