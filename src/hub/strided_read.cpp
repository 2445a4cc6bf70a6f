#include "hub/strided_read.h"

#include <algorithm>
#include <cstring>

namespace quire::hub {
namespace {

constexpr uint64_t kWindowBytes = 256 << 10;  // Stays in the processor's cache.
constexpr uint64_t kGapBytes = 4096;          // Cheaper to read than to skip with another call.

struct Axis {
  uint64_t extent;
  uint64_t file_step;  // In bytes, like the next.
  uint64_t out_step;

  uint64_t reach() const { return (extent - 1) * file_step; }
};

template <size_t Width>
void copy_box(std::span<const Axis> box, const std::byte* from, std::byte* to) {
  const Axis axis = box.front();
  for (uint64_t i = 0; i < axis.extent; ++i) {
    if (box.size() == 1) {
      std::memcpy(to + i * Width, from + i * axis.file_step, Width);
    } else {
      copy_box<Width>(box.subspan(1), from + i * axis.file_step, to + i * axis.out_step);
    }
  }
}

class BoxReader {
 public:
  BoxReader(const File& file, uint64_t width) : file_(file), width_(width) {}

  // Halves the box along its longest reach in the file, until one read of it wastes little.
  void read(std::span<Axis> box, uint64_t offset, std::byte* out) {
    Axis& longest = *std::ranges::max_element(box, {}, &Axis::reach);
    uint64_t bytes = width_;
    for (const Axis& axis : box) bytes += axis.reach();
    const uint64_t slice_bytes = bytes - longest.reach();
    if (bytes == width_ ||
        (bytes <= kWindowBytes && longest.file_step <= slice_bytes + kGapBytes)) {
      if (window_.size() < bytes) window_.resize(bytes);
      file_.read(offset, std::span(window_).first(bytes));
      return (width_ == 4 ? copy_box<4> : copy_box<2>)(box, window_.data(), out);
    }
    const uint64_t extent = longest.extent;
    const uint64_t half = extent / 2;
    longest.extent = half;
    read(box, offset, out);
    longest.extent = extent - half;
    read(box, offset + half * longest.file_step, out + half * longest.out_step);
    longest.extent = extent;
  }

 private:
  const File& file_;
  uint64_t width_;
  std::vector<std::byte> window_;
};

}  // namespace

void read_strided(const StoredTensor& tensor, uint64_t first, std::span<std::byte> out) {
  const uint64_t width = size_of(*tensor.type);
  std::vector<Axis> axes(tensor.shape.size());
  uint64_t step = width;
  for (size_t i = axes.size(); i-- > 0; step *= axes[i].extent) {
    axes[i] = {static_cast<uint64_t>(tensor.shape[i]), tensor.strides[i] * width, step};
  }

  // A run of elements is a few boxes: the rest of a row, whole rows, the start of a row.
  BoxReader reader(*tensor.file, width);
  for (uint64_t done = first * width; !out.empty();) {
    const auto index_on = [&](const Axis& axis) { return done / axis.out_step % axis.extent; };
    uint64_t offset = tensor.offset;
    for (const Axis& axis : axes) offset += index_on(axis) * axis.file_step;
    const auto outermost = std::ranges::find_if(axes, [&](const Axis& axis) {
      return done % axis.out_step == 0 && axis.out_step <= out.size();
    });
    std::vector<Axis> box(outermost, axes.end());
    box[0].extent = std::min(box[0].extent - index_on(box[0]), out.size() / box[0].out_step);
    reader.read(box, offset, out.data());
    const uint64_t bytes = box[0].extent * box[0].out_step;
    done += bytes;
    out = out.subspan(bytes);
  }
}

}  // namespace quire::hub
