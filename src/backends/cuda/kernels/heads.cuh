#pragma once

// What all attention kernels do to a token's heads: norm, rotation, and the way to and from pages.

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/narrow.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"
#include "program/program.h"

namespace quire::cuda {

// A head's row in shared memory. The extra pack puts each row in other banks.
template <int kDim>
inline constexpr int kHeadPitch = kDim + kPack;

template <typename T, int kRows, int kDim>
struct PaddedHeads {
  T rows[kRows][kHeadPitch<kDim>];

  __device__ T* at(int row, int column) { return &rows[row][column]; }
};

// Calls `body.operator()<T, kDim>()` with the element type and the padded head size.
template <typename Body>
void with_head(const Queue& queue, int head_dim, Body body) {
  with_type(queue, [&]<typename T>() {
    if (head_dim <= 64) {
      body.template operator()<T, 64>();
    } else if (head_dim <= 128) {
      body.template operator()<T, 128>();
    } else {
      body.template operator()<T, kMaxHeadDim>();
    }
  });
}

// The same, with the type of the cache's elements too.
template <typename Body>
void with_cache(const Queue& queue, const AttentionArgs& args, Body body) {
  with_head(queue, args.head_dim, [&]<typename T, int kDim>() {
    args.is_narrow ? body.template operator()<T, kDim, uint8_t>()
                   : body.template operator()<T, kDim, T>();
  });
}

// The sine and cosine of a token's angle for one frequency, with the rope's scale.
__device__ inline float2 turn_of(const RopeArgs& rope, int token, int position, int index) {
  if (rope.axes != nullptr) position += rope.marks[token].shift[rope.axes[index]];
  // Whole turns come off in double precision, since angles reach into the millions.
  const double turns = static_cast<float>(position) * rope.frequencies[index] * (M_1_PI / 2);
  float sine, cosine;
  sincospif(static_cast<float>(2 * (turns - rint(turns))), &sine, &cosine);
  return {sine * rope.scale, cosine * rope.scale};
}

template <typename T>
__device__ float scale_at(NormArgs norm, int i) {
  return norm.scale == nullptr
             ? 1
             : static_cast<float>(static_cast<const T*>(norm.scale)[i]) + norm.offset;
}

// A pack of a head, and the elements that rotation pairs with its own.
struct HeadPiece {
  uint4 own;
  uint4 partners;
};

// The norms and the rotation for one position. It lives in shared memory. A head goes to kLanes
// neighbouring lanes, a pack to each.
template <typename T, int kDim>
class HeadTransform {
 public:
  static constexpr int kLanes = kDim / kPack;

  __device__ static int column() { return threadIdx.x % kLanes * kPack; }

  // By the whole block, with a barrier before `apply`. It needs nothing from earlier kernels.
  __device__ void prepare(const AttentionArgs& args, int token, int position) {
    const int pairs = args.rope.count;
    for (int i = threadIdx.x; i < kDim; i += blockDim.x) {
      float sine = 0, cosine = 1;
      if (i < 2 * pairs) {
        const float2 turn = turn_of(args.rope, token, position, i < pairs ? i : i - pairs);
        sine = i < pairs ? -turn.x : turn.x;
        cosine = turn.y;
      }
#pragma unroll
      for (int is_key = 0; is_key < 2; ++is_key) {
        const NormArgs norm = is_key ? args.key_norm : args.query_norm;
        own_factors_[is_key][i] = i < args.head_dim ? cosine * scale_at<T>(norm, i) : 0;
        partner_factors_[is_key][i] =
            i < 2 * pairs ? sine * scale_at<T>(norm, partner_of(i, pairs)) : 0;
      }
    }
  }

  // Zeros if `head` is null, and past its end.
  __device__ static HeadPiece load(const AttentionArgs& args, const T* head) {
    HeadPiece piece{};
    if (head == nullptr || column() >= args.head_dim) return piece;
    piece.own = *reinterpret_cast<const uint4*>(head + column());
    const int pairs = args.rope.count;
    if (column() >= 2 * pairs) return piece;
    if (pairs % kPack == 0) {
      piece.partners = *reinterpret_cast<const uint4*>(head + partner_of(column(), pairs));
      return piece;
    }
    const auto one = [&](int i) -> uint32_t {
      return i < 2 * pairs ? reinterpret_cast<const uint16_t*>(head)[partner_of(i, pairs)] : 0;
    };
    const auto two = [&](int i) { return one(column() + i) | one(column() + i + 1) << 16; };
    piece.partners = {two(0), two(2), two(4), two(6)};
    return piece;
  }

  // By whole warps. `head` counts the queries, then the keys, then the values, which do not
  // turn.
  __device__ Pack<T> apply(const AttentionArgs& args, int head, const HeadPiece& piece) const {
    const bool is_key = head >= args.heads;
    const bool is_value = head >= args.heads + args.key_heads;
    Pack<float> x = floats_of<T>(piece.own);
    float factor = 1;
    if (args.query_norm.scale != nullptr || args.key_norm.scale != nullptr ||
        args.value_epsilon > 0) {
      float sum = 0;
#pragma unroll
      for (const float value : x.at) sum = fmaf(value, value, sum);
      sum = warp_sum<kLanes>(sum);
      const NormArgs norm = is_key ? args.key_norm : args.query_norm;
      if (is_value ? args.value_epsilon > 0 : norm.scale != nullptr) {
        factor = rsqrtf(sum / args.head_dim + (is_value ? args.value_epsilon : norm.epsilon));
      }
    }
    // A later position has weight 0, but 0 times infinity would spoil pages that others share.
    if (is_value) {
#pragma unroll
      for (float& value : x.at) value *= factor;
      return made_finite<T>(x);
    }
    const Pack<float> y = floats_of<T>(piece.partners);
    const Pack<float> a = load_pack(&own_factors_[is_key][column()]);
    const Pack<float> b = load_pack(&partner_factors_[is_key][column()]);
#pragma unroll
    for (int i = 0; i < kPack; ++i) x.at[i] = factor * fmaf(x.at[i], a.at[i], y.at[i] * b.at[i]);
    return cast_pack<T>(x);
  }

 private:
  __device__ static int partner_of(int i, int pairs) { return i < pairs ? i + pairs : i - pairs; }

  alignas(16) float own_factors_[2][kDim];  // For queries, and for keys.
  alignas(16) float partner_factors_[2][kDim];
};

// A tile's queries for one key head, numbered by token and then by head. Heads that share keys
// share a block, which then reads those keys once.
struct Queries {
  QueryTile tile;
  int group;
  int key_head;

  __device__ int count() const { return tile.length * group; }
  __device__ int position(int query) const { return tile.position + query / group; }

  // The first and the last position that a query sees.
  __device__ int first_key(const AttentionArgs& args, int query) const {
    return max(tile.sees_from, first_visible(position(query), args.window));
  }
  __device__ int last_key(const AttentionArgs& args, int query) const {
    return max(position(query), common_end(args) - 1);
  }
  // Every query sees up to here, and perhaps further.
  __device__ int common_end(const AttentionArgs& args) const {
    return args.causal ? tile.sees_until : tile.span_end;
  }

  // Whether the query at this position does not see `key`.
  __device__ bool hides(const AttentionArgs& args, int position, int key) const {
    const int first = max(tile.sees_from, first_visible(position, args.window));
    const int end = max(position + 1, common_end(args));
    return static_cast<unsigned>(key - first) >= static_cast<unsigned>(end - first);
  }

  __device__ int head(int query) const { return key_head * group + query % group; }

  __device__ int64_t offset(int query, int pitch, int head_dim) const {
    return int64_t{tile.token + query / group} * pitch + head(query) * head_dim;
  }

  // Where its result starts among all, or -1 past the last query.
  __device__ int64_t result(const AttentionArgs& args, int query) const {
    return query < count() ? offset(query, args.heads * args.value_dim(), args.value_dim()) : -1;
  }
};

// Under a window, the parts of a context share out only what is in it. Some may be left empty.
__device__ inline DecodePart within_window(const AttentionArgs& args, DecodePart part) {
  const int first = first_visible(part.first_position(), args.window) / kKeyTile;
  if (first == 0) return part;
  const int tiles = part.position / kKeyTile + 1 - first;
  part.first_key = (first + tiles * part.split / part.splits) * kKeyTile;
  part.end_key = (first + tiles * (part.split + 1) / part.splits) * kKeyTile;
  return part;
}

enum class Half { keys, values };

// One row's pages of one layer's cache.
template <typename T>
class PagedCache {
 public:
  __device__ PagedCache(const AttentionArgs& args, const Rows& rows, RowId row)
      : args_(args), pages_(rows.pages_of(row, args.table)), shift_(rows.page_shift) {}

  __device__ const AttentionArgs& args() const { return args_; }
  __device__ int page_at(int position) const { return raw(pages_[position >> shift_]); }

  template <typename Element = T>
  __device__ Element* head_at(int page, int position, int key_head, Half half) const {
    const int page_size = 1 << shift_;
    const int row =
        (2 * key_head + static_cast<int>(half)) * page_size + (position & page_size - 1);
    return static_cast<Element*>(args_.cache) + page * args_.page_elements + row * args_.head_dim;
  }

  __device__ void store(int page, int position, int key_head, Half half, int column,
                        const Pack<T>& pack) const {
    if (!args_.is_narrow) return store_pack(head_at(page, position, key_head, half) + column, pack);
    *reinterpret_cast<uint2*>(head_at<uint8_t>(page, position, key_head, half) + column) =
        narrow(half, pack);
  }

  __device__ uint2 narrow(Half half, const Pack<T>& pack) const {
    const auto [type, key_scale, value_scale] = args_.narrow;
    return narrowed(pack, type, half == Half::keys ? key_scale : value_scale);
  }

  // The page of each of the kKeyTile positions from `first` on, one to a lane, or -1 for those
  // outside `begin` to `end`.
  __device__ int look_up(int first, int begin, int end) const {
    const int position = first + lane_index() % kKeyTile;
    return position >= begin && position < end ? page_at(position) : -1;
  }

  // A warp starts to copy those positions to shared memory. Zeros stand in for whatever lies past
  // the end, which may be NaN and would survive a weight of zero.
  template <int kDim, typename Element, Fetch kFetch = Fetch::least>
  __device__ void fetch(int pages, int first, int key_head, Half half, T* tile) const {
    const int lane = lane_index();
    const auto own_head = reinterpret_cast<uintptr_t>(
        head_at<Element>(max(pages, 0), first + lane % kKeyTile, key_head, half));
    const unsigned present = __ballot_sync(kAllLanes, pages >= 0);
    each_piece<kDim, Element>([&](int /*index*/, int row, int column) {
      const auto* head = reinterpret_cast<const Element*>(__shfl_sync(kAllLanes, own_head, row));
      const bool inside = column < args_.head_dim;
      copy_async<kFetch>(reinterpret_cast<Element*>(tile + row * kHeadPitch<kDim>) + column,
                         head + (inside ? column : 0), inside && (present >> row & 1) != 0);
    });
  }

  // Once they have arrived, the same warp makes fp8 elements whole, in place.
  template <int kDim, typename Element>
  __device__ void widen(T* tile) const {
    if constexpr (sizeof(Element) == 1) {
      uint4 pieces[kKeyTile * kDim / sizeof(uint4) / kWarp];
      each_piece<kDim, Element>([&](int index, int row, int column) {
        pieces[index] = *reinterpret_cast<const uint4*>(
            reinterpret_cast<Element*>(tile + row * kHeadPitch<kDim>) + column);
      });
      __syncwarp();
      each_piece<kDim, Element>([&](int index, int row, int column) {
        // Half of the lanes store their second pack first, which spreads a store over all banks.
        const bool swaps = lane_index() % 8 >= 4 && kDim > 64;
        const uint2 first{pieces[index].x, pieces[index].y};
        const uint2 second{pieces[index].z, pieces[index].w};
        T* to = tile + row * kHeadPitch<kDim> + column;
        store_pack(to + (swaps ? kPack : 0), widened<T>(swaps ? second : first, args_.narrow.type));
        store_pack(to + (swaps ? 0 : kPack), widened<T>(swaps ? first : second, args_.narrow.type));
      });
    }
  }

 private:
  // A lane's share of a tile, 16 bytes at a time. Neighbouring lanes fill a cache line.
  template <int kDim, typename Element, typename Visit>
  __device__ static void each_piece(Visit visit) {
    constexpr int kPiece = sizeof(uint4) / sizeof(Element);
    constexpr int kLanes = kDim / kPiece < 8 ? kDim / kPiece : 8;
    constexpr int kAcross = kDim / kPiece / kLanes;
#pragma unroll
    for (int i = 0; i < kKeyTile * kDim / kPiece / kWarp; ++i) {
      visit(i, i / kAcross * (kWarp / kLanes) + lane_index() / kLanes,
            (i % kAcross * kLanes + lane_index() % kLanes) * kPiece);
    }
  }

  const AttentionArgs& args_;
  const PageId* pages_;
  int shift_;
};

}  // namespace quire::cuda
