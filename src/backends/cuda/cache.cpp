#include "backends/cuda/cache.h"

#include <limits>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace quire::cuda {

Cache::Cache(const Program& program, const CompileOptions& options) {
  size_t state_floats = 0;
  size_t alignment = 16;
  // No run of `together` floats crosses the end of a unit.
  const auto place = [&](ValueId output, size_t runs, size_t together) {
    state_floats = round_up(state_floats, together);
    first_float_[output] = static_cast<int>(state_floats);
    state_floats += runs * together;
    alignment = std::lcm(alignment, together * sizeof(float));
  };
  for (const op::Scan* op : program.all<op::Scan>())
    place(op->out, size_t{1} * op->heads * op->value_dim, op->key_dim);
  for (const op::Convolve* op : program.all<op::Convolve>()) {
    place(op->out, size_t{1} * (program[op->weight].columns - 1) * program[op->weight].rows / 2, 2);
  }
  if (state_floats > std::numeric_limits<int>::max() - 1024) {
    throw Error("the CUDA back end takes a recurrent state of up to 8 GiB, not {}",
                gibibytes(state_floats * sizeof(float)));
  }

  std::vector<CachePiece> pieces;
  for (const CacheSpec& cache : program.caches) {
    const size_t keys =
        cache.element_bytes(options.dtype) * options.limits.page_size * cache.head_dim;
    pieces.push_back({cache.kept_window(), keys * cache.heads * (cache.latent > 0 ? 1 : 2)});
    alignment = std::lcm(alignment, keys);
  }
  plan_ = plan_cache(pieces, state_floats * sizeof(float), alignment);
}

void Cache::allocate(int pages) {
  pages_ = pages;
  // All ones is NaN, so a read of a position that was never written cannot pass unnoticed.
  memory_ = arena_.allocate(pages * page_bytes(), "the cache", 0xff);
}

void Cache::locate(CacheId layer, AttentionArgs& args) const {
  const CachePlan::Place& place = plan_.places[raw(layer)];
  args.cache = memory_ + plan_.unit_bytes * pages_ * place.unit + place.offset;
  args.page_elements =
      static_cast<int64_t>(plan_.unit_bytes / (args.is_narrow ? 1 : sizeof(uint16_t)));
  args.pages = pages_;
  args.table = place.table;
}

StateMemory Cache::state_of(ValueId op_output) const {
  return {.cache = reinterpret_cast<float*>(memory_),
          .pages = pages_,
          .unit_floats = static_cast<int>(plan_.unit_bytes / sizeof(float)),
          .units = plan_.units,
          .first_table = layout().bank_table(0),
          .first = first_float_.at(op_output)};
}

}  // namespace quire::cuda
