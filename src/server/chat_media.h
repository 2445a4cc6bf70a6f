#pragma once

#include "server/fields.h"
#include "server/http/exchange.h"
#include "server/workers.h"
#include "serving/chat.h"

namespace quire::server {

// The fields that say how a chat's images and videos are prepared.
Fields media_fields(serving::Chat& chat);

// While the result lasts, reading the chat's images and videos holds up no worker, and is given up
// if the client leaves.
Workers::Aside step_aside(serving::Chat& chat, const http::Exchange& exchange);

}  // namespace quire::server
