#pragma once

#include <string>
#include <vector>

#include "server/routes.h"

namespace quire::server::audio {

std::vector<Route> routes();

// The field table of docs/speech.md.
std::string describe_fields();

}  // namespace quire::server::audio
