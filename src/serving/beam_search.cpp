#include "serving/beam_search.h"

namespace quire::serving {

Generation search_beams(Service&, Request, Service::Sink) {
  throw RequestError("beam_search", "Not built.");
}

}  // namespace quire::serving
