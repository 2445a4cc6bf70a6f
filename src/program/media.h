#pragma once

// What an encoder reads, and how its results reach the model.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/sha256.h"

namespace quire {

// A page of the store of features, which are an encoder's results.
enum class FeaturePageId : int32_t {};

// Where a token of an encoder lies, in a grid of so many rows and columns.
struct Patch {
  static constexpr int32_t kLeader = -1;  // As `y`: a class token, which is outside the grid.

  int32_t y = 0;
  int32_t x = 0;
  int32_t rows = 1;
  int32_t columns = 1;
};

// What an encoder takes as one span: an image or a tile of it, a moment of a video, or a window of
// sound. It has at least two patches.
struct MediaItem {
  Digest digest{};                // Of all the rest.
  std::vector<std::byte> inputs;  // A row for each patch, as op::Input reads it.
  std::vector<Patch> patches;
  std::vector<int32_t> window_ends;  // If the patches form windows.
  std::vector<int32_t> sources;      // For each feature: the first of the patches that it merges.

  int patch_count() const { return static_cast<int>(patches.size()); }
  int feature_count() const { return static_cast<int>(sources.size()); }
};

// Fills in the digest.
std::shared_ptr<const MediaItem> seal(MediaItem item);

// Runs the encoder on an item, and puts its features in these pages.
struct Encoding {
  std::shared_ptr<const MediaItem> item;
  std::vector<FeaturePageId> pages;
};

// How a token differs from one of plain text.
struct TokenMark {
  static constexpr int32_t kNoFeature = -1;

  int32_t feature = kNoFeature;  // Its row in the store.
  // Its rotary coordinates in time, height and width, less its position.
  std::array<int32_t, 3> shift{};
  // The positions of its window. Under causal attention, it sees ahead up to the second.
  int32_t sees_from = 0;
  int32_t sees_until = 0;
};

}  // namespace quire
