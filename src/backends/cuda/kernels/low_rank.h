#pragma once

// The two products of adapters: a narrow one from the inputs, and a wide one onto the results. No
// row's result depends on the other rows.

#include <cstddef>

#include "backends/cuda/kernels/routing.h"

namespace quire::cuda {

inline constexpr int kRankChunk = 16;      // Ranks are padded with zeros to a multiple of this.
inline constexpr int kNarrowSplit = 1024;  // The inputs that one block of the narrow product sums.
inline constexpr int kMaxParts = 8;

// The adapters of one product, whose parts are its projections. There is a record for each slot
// and matrix. It has the number of chunks of each part, as ints, and then for each chunk
// [part][kRankChunk][inputs] of `down` and [outputs][kRankChunk] of `up`. A table's `down` is
// [inputs][kRankChunk].
struct LowRankWeights {
  static constexpr size_t kHeaderBytes = 128;

  std::byte* data = nullptr;  // Null if it is not adapted.
  int matrices;
  int inputs;
  int parts;
  int starts[kMaxParts + 1];  // Of each part among the outputs, and then their end.
  int most_chunks;
  bool is_table;

  constexpr int outputs() const { return starts[parts]; }
  constexpr int splits() const { return is_table ? 1 : ceil_div(inputs, kNarrowSplit); }

  // In a record.
  constexpr size_t part_bytes() const { return size_t{2} * kRankChunk * pitch_of(inputs); }
  constexpr size_t chunk_bytes() const {
    return parts * part_bytes() + size_t{2} * kRankChunk * pitch_of(outputs());
  }
  constexpr size_t down_at(int chunk, int part) const {
    return kHeaderBytes + chunk * chunk_bytes() + part * part_bytes();
  }
  constexpr size_t up_at(int chunk) const { return down_at(chunk, parts); }
  constexpr size_t record_bytes() const { return down_at(most_chunks, 0); }

  constexpr std::byte* record(int slot, int matrix) const {
    return data + (slot * matrices + matrix) * record_bytes();
  }

  // What the narrow product leaves for a tile: for each part and split, the rows' sums of squares,
  // and their sums for each chunk.
  constexpr int split_floats() const { return AdapterTile::kRows * (1 + most_chunks * kRankChunk); }
  constexpr size_t tile_floats() const {
    return static_cast<size_t>(parts) * splits() * split_floats();
  }
};

struct AdapterTiles {
  const AdapterTile* list;
  int count;
  bool known_early = true;  // They were written before the step's first kernel.
};

struct LowRankArgs {
  LowRankWeights weights;
  AdapterTiles tiles;
  float* partials;

  const void* in;
  const int* sources = nullptr;  // The row of `in` for each row, if that is another.
  NormArgs norm{};

  // The wide product adds to this, and then applies the epilogue, which has no bias. If that
  // changes nothing and `out` is `product`, rows with no adapter are left alone.
  const void* product;  // Null counts as zeros.
  Epilogue epilogue{};
  void* out;
};

void narrow_product(const Queue& queue, const LowRankArgs& args);
void narrow_lookup(const Queue& queue, const LowRankArgs& args, const State& state);
void wide_product(const Queue& queue, const LowRankArgs& args);

// Both, with no epilogue, for a tiled product that runs beside them and takes `out` as its
// residual. The tiles are the host's, and no more than the multiprocessors. `signals` are one more
// than they, and zero.
Companion both_products(const Queue& queue, const LowRankArgs& args, int* signals);

// The tiles of a Mixture's slots, by expert and adapter.
struct ExpertTiles {
  AdapterTile* list;
  int* sources;  // By slot: its token.
  int* places;   // Room for an int for each slot,
  int* counts;   // and for two for each kind of tile.
};

// Fills `most` tiles from those of the tokens, once the slots are sorted.
void tile_experts(const Queue& queue, AdapterTiles tokens, int adapter_slots,
                  const RoutingArgs& routing, const ExpertTiles& out, int most);

}  // namespace quire::cuda
