#pragma once

#include <cstddef>
#include <vector>

namespace quire::cluster {

using Bytes = std::vector<std::byte>;

}  // namespace quire::cluster
