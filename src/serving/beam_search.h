#pragma once

#include "serving/service.h"

namespace quire::serving {

class Planner;

// Service::generate, for a request that asks for a beam search. The choices of each prompt come
// whole, the best first, once the search of every prompt is over. Choices that are aborted are
// empty. `planner` is used only during the call.
Generation search_beams(Service& service, Planner& planner, Request request, Service::Sink sink);

}  // namespace quire::serving
