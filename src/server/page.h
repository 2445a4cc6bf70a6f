#pragma once

#include "server/routes.h"

namespace quire::server {

// The page at /, to try the model in a browser. It holds nothing secret, and so needs no key.
Route page_route();

}  // namespace quire::server
