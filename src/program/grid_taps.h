#pragma once

#include <array>

#include "program/media.h"
#include "program/ops.h"

namespace quire {

struct GridTap {
  int row;
  float weight;
};

// The rows of its table that an op::EmbedGrid adds up for a patch.
constexpr std::array<GridTap, 4> grid_taps(const op::EmbedGrid& op, const Patch& patch) {
  if (patch.y == Patch::kLeader) return {GridTap{0, 1}};
  const auto along = [&](int index, int count, int end) {
    const float place =
        static_cast<float>(index * (op.side - 1)) / static_cast<float>(count > 1 ? count - 1 : 1);
    const auto before = static_cast<int>(place);
    const float beyond = place - static_cast<float>(before);
    return end == 0 ? GridTap{before, 1 - beyond}
                    : GridTap{before + 1 < op.side ? before + 1 : before, beyond};
  };
  std::array<GridTap, 4> taps{};
  for (int i = 0; i < 4; ++i) {
    const GridTap down = along(patch.y, patch.rows, i / 2);
    const GridTap across = along(patch.x, patch.columns, i % 2);
    taps[i] = {(op.leader ? 1 : 0) + down.row * op.side + across.row, down.weight * across.weight};
  }
  return taps;
}

}  // namespace quire
