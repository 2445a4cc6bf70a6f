#include "models/view_reader.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

namespace quire::models {
namespace {

// Outputs whose inputs lie together. Those that follow each other are read at once.
void read_runs(const hub::StoredTensor& tensor, const WeightView& view, int first_output,
               int64_t inputs, DType type, std::span<std::byte> out) {
  const size_t output_bytes = inputs * size_of(type);
  const int end = first_output + static_cast<int>(out.size() / output_bytes);
  for (int output = first_output, count = 0; output < end; output += count) {
    const int64_t start = view.start_of(output);
    count = 1;
    while (output + count < end && view.start_of(output + count) == start + count * inputs) ++count;
    tensor.read(start, type,
                out.subspan((output - first_output) * output_bytes, count * output_bytes));
  }
}

// Some columns of a stored matrix. A back end asks for a few at a time, and reading only those
// would take a system call for every few bytes.
class Columns {
 public:
  void copy(const hub::StoredTensor& tensor, uint64_t source, const WeightSpec& weight, int output,
            DType type, std::byte* out) {
    const int64_t pitch = weight.view->input_stride;
    const int64_t start = weight.view->start_of(output);
    const int64_t place = start % pitch % kWidth;
    const int64_t width = std::min(kWidth, pitch - (start % pitch - place));
    const size_t size = size_of(type);
    // The extra line keeps a column out of a single set of the processor's cache.
    const size_t line = width * size + 64;
    if (const Key key{source, &tensor, start - place, weight.columns, type}; key != key_) {
      key_ = {};
      bytes_.resize(weight.columns * line);
      for (int64_t i = 0; i < weight.columns; ++i) {
        tensor.read(start - place + i * pitch, type, {&bytes_[i * line], width * size});
      }
      key_ = key;
    }
    const auto gather = [&]<size_t kSize>() {
      for (size_t i = 0; i < static_cast<size_t>(weight.columns); ++i) {
        std::memcpy(out + i * kSize, &bytes_[i * line + place * kSize], kSize);
      }
    };
    size == 2 ? gather.operator()<2>() : gather.operator()<4>();
  }

 private:
  static constexpr int64_t kWidth = 512;
  using Key = std::tuple<uint64_t, const hub::StoredTensor*, int64_t, int, DType>;

  Key key_;
  std::vector<std::byte> bytes_;
};

}  // namespace

void read_view(const hub::StoredTensor& tensor, uint64_t source, const WeightSpec& weight,
               int first_row, DType type, std::span<std::byte> out) {
  const WeightView& view = *weight.view;
  if (weight.role != WeightSpec::Role::matrix) return read_runs(tensor, view, 0, 1, type, out);
  if (view.input_stride == 1) return read_runs(tensor, view, first_row, weight.columns, type, out);
  thread_local Columns columns;
  const size_t row_bytes = weight.columns * size_of(type);
  for (int row = 0; row * row_bytes < out.size(); ++row) {
    columns.copy(tensor, source, weight, first_row + row, type, &out[row * row_bytes]);
  }
}

}  // namespace quire::models
