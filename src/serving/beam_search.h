#pragma once

#include "serving/service.h"

namespace quire::serving {

// Service::generate, for a request that asks for a beam search.
Generation search_beams(Service& service, Request request, Service::Sink sink);

}  // namespace quire::serving
