#include "program/backend.h"

#include "base/error.h"

namespace quire {

QuantizedRows WeightSource::read_quantized(const WeightSpec& weight, int /*first_row*/,
                                           int /*rows*/) const {
  throw Error("{} is not quantized", weight.name);
}

void Executable::load_adapter(int /*slot*/, const Adapter& adapter) {
  throw Error("there is no slot for the adapter {}", adapter.name);
}

}  // namespace quire
