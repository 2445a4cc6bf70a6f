#include "program/backend.h"

#include "base/error.h"

namespace quire {

void WeightSource::read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                                std::span<std::byte> out) const {
  const size_t own_bytes = columns.count * size_of(type);
  const size_t row_bytes = weight.columns * size_of(type);
  std::vector<std::byte> rows(out.size() / own_bytes * row_bytes);
  read(weight, first_row, type, rows);
  for (size_t row = 0; row * own_bytes < out.size(); ++row)
    std::copy_n(&rows[row * row_bytes + columns.first * size_of(type)], own_bytes,
                &out[row * own_bytes]);
}

QuantizedRows WeightSource::read_quantized(const WeightSpec& weight, Range /*rows*/,
                                           Range /*columns*/) const {
  throw Error("{} is not quantized", weight.name);
}

void Executable::load_adapter(int /*slot*/, const Adapter& adapter) {
  throw Error("there is no slot for the adapter {}", adapter.name);
}

void Executable::allocate_host_pages(int /*pages*/) {
  throw Error("this back end cannot keep pages in host memory");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): those that can copy keep the arguments.
void Executable::copy_pages(PageCopies /*copies*/, CopyListener /*done*/) {
  throw Error("this back end cannot copy pages");
}

void Backend::join(const Placement& /*placement*/, Rendezvous& /*rendezvous*/) {
  throw Error("this back end cannot be one of several ranks");
}

}  // namespace quire
