#pragma once

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/processor.h"

namespace quire::cpu {

// How one product is divided. None of this changes a result.
//
// A task multiplies a band of tiles with a group of panels, one stretch of the depth at a time.
// The band's stretch stays in the core's L2 cache while the panels stream past it.
struct LinearPlan {
  static constexpr int kMaxBandTiles = 16;
  static constexpr int kMaxGroupPanels = 8;

  LinearPlan(const Kernels& kernels, int threads, const PackedMatrix& weights, int rows);

  int tasks() const { return bands * groups; }
  Share rows_of(int tile) const { return {rows, tiles, tile}; }
  Share tiles_of(int task) const { return {tiles, bands, task / groups}; }
  Share panels_of(int task) const { return {panels, groups, task % groups}; }

  int rows;
  int panels;
  int tiles;
  int bands;
  int groups;
  int stretches;
};

}  // namespace quire::cpu
