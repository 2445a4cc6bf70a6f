#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/low_rank.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kRows = AdapterTile::kRows;

// One block counts the slots of each kind, gives the kinds their tiles, and fills those.
__global__ __launch_bounds__(kThreads) void tile_kernel(AdapterTiles tokens, int kinds,
                                                        RoutingArgs routing, ExpertTiles out,
                                                        int most) {
  __shared__ int used;
  release_next();
  await_previous();
  int* firsts = out.counts + kinds;
  for (int kind = threadIdx.x; kind < kinds; kind += kThreads) out.counts[kind] = 0;
  if (threadIdx.x == 0) used = 0;
  const auto each_slot = [&](auto visit) {
    __syncthreads();
    for (int i = threadIdx.x; i < tokens.count * kRows * routing.chosen; i += kThreads) {
      const int place = i / routing.chosen;
      const AdapterTile& tile = tokens.list[place / kRows];
      if (place % kRows >= tile.count) continue;
      const int token = tile.rows[place % kRows];
      const Choice choice = routing.choices[token * routing.chosen + i % routing.chosen];
      if (choice.expert == Choice::kElsewhere) continue;
      visit(choice.slot, token, (tile.adapter + 1) * routing.experts + choice.expert);
    }
    __syncthreads();
  };

  each_slot([&](int slot, int token, int kind) {
    out.sources[slot] = token;
    out.places[slot] = atomicAdd(&out.counts[kind], 1);
  });
  for (int kind = threadIdx.x; kind < kinds; kind += kThreads) {
    const int count = __ldcg(&out.counts[kind]);
    if (count == 0) continue;
    AdapterTile* tile = out.list + (firsts[kind] = atomicAdd(&used, ceil_div(count, kRows)));
    for (int left = count; left > 0; left -= kRows, ++tile) {
      tile->adapter = kind / routing.experts - 1;
      tile->matrix = kind % routing.experts;
      tile->count = min(left, kRows);
    }
  }
  each_slot([&](int slot, int, int kind) {
    out.list[firsts[kind] + out.places[slot] / kRows].rows[out.places[slot] % kRows] = slot;
  });
  for (int tile = used + threadIdx.x; tile < most; tile += kThreads) out.list[tile].count = 0;
}

}  // namespace

void tile_experts(const Queue& queue, AdapterTiles tokens, int adapter_slots,
                  const RoutingArgs& routing, const ExpertTiles& out, int most) {
  launch<tile_kernel>(queue, {1, kThreads}, tokens, (adapter_slots + 1) * routing.experts, routing,
                      out, most);
}

}  // namespace quire::cuda
