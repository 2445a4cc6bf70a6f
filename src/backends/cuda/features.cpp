#include "backends/cuda/features.h"

#include <bit>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace quire::cuda {

Features::Features(const Program& program, const CompileOptions& options) {
  if (!program.encoder) return;
  constexpr std::string_view kPurpose =
      "the encoder's results (for speech, --max-num-seqs bounds them)";
  const MediaLimits& limits = options.media;
  const int64_t rows = int64_t{limits.pages} * limits.page_rows;
  memory_.width = (*program.encoder)[program.encoder->result].width;
  memory_.data = arena_.allocate(rows * memory_.width * size_of(options.dtype), kPurpose);
  const std::vector layers = program.all<op::CrossAttention>();
  if (layers.empty()) return;

  memory_.heads = layers[0]->heads;
  memory_.head_dim = program[layers[0]->in].width / memory_.heads;
  memory_.page_size = kKeyTile;
  memory_.layer_elements = rows * 2 * memory_.heads * memory_.head_dim;
  QUIRE_CHECK(limits.page_rows % kKeyTile == 0);
  pages_ = static_cast<int>(rows / kKeyTile);
  std::vector<int32_t> table(pages_);
  std::iota(table.begin(), table.end(), 0);
  sources_ = {.pages = reinterpret_cast<PageId*>(arena_.upload(table, kPurpose)),
              .table_pitch = limits.page_rows / kKeyTile,
              .tables = 1,
              .page_shift = std::countr_zero<unsigned>(kKeyTile)};
}

void Features::locate(int layer, AttentionArgs& args) const {
  args.cache = static_cast<uint16_t*>(memory_.data) + layer * memory_.layer_elements;
  args.page_elements = memory_.layer_elements / pages_;
  args.pages = pages_;
}

State Features::across(State state) const {
  state.rows = sources_;
  state.parts = state.other_parts;
  state.tiles = state.other_tiles;
  return state;
}

}  // namespace quire::cuda
