#pragma once

#include "server/fields.h"
#include "serving/request.h"

namespace quire::server::openai {

// The fields that limit which tokens may come, in their new and old spellings. They read into
// `request`, and refuse a second structure.
Fields constraint_fields(serving::Request& request);

}  // namespace quire::server::openai
