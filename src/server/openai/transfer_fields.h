#pragma once

// kv_transfer_params, which a router carries from the instance that prefills to the one that
// decodes.

#include "server/fields.h"
#include "server/json_writer.h"
#include "serving/request.h"
#include "serving/service.h"

namespace quire::server::openai {

Field transfer_field(serving::Request& request);

void write_transfer(JsonWriter& json, const std::optional<serving::Lease>& lease,
                    const serving::ModelInfo& model);

}  // namespace quire::server::openai
