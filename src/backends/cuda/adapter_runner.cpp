#include "backends/cuda/adapter_runner.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kPurpose =
    "adapters (--max-loras, --max-lora-rank and --lora-target-modules set their size)";
constexpr size_t kElement = 2;
constexpr size_t kChunkRow = kRankChunk * kElement;
// Beyond this, a companion would take too much of the product's shared memory.
constexpr int kMostCompanionChunks = 64;

// One chunk of the columns of [rows, rank].
void put_columns(const std::vector<std::byte>& from, int rank, int chunk, std::byte* to) {
  const size_t bytes = std::min(kRankChunk, rank - chunk * kRankChunk) * kElement;
  for (size_t at = chunk * kChunkRow; at < from.size(); at += rank * kElement, to += kChunkRow)
    std::memcpy(to, &from[at], bytes);
}

void put_part(const LowRankWeights& weights, int part, const LowRank& factors, std::byte* record) {
  const int chunks = ceil_div(factors.rank, kRankChunk);
  std::memcpy(record + part * sizeof(int), &chunks, sizeof(int));
  for (int chunk = 0; chunk < chunks; ++chunk) {
    put_columns(factors.up, factors.rank, chunk,
                record + weights.up_at(chunk) + weights.starts[part] * kChunkRow);
    if (weights.is_table)
      put_columns(factors.down, factors.rank, chunk, record + weights.down_at(chunk, part));
  }
  const size_t row_bytes = weights.inputs * kElement;
  for (int row = 0; !weights.is_table && row < factors.rank; ++row) {
    std::byte* to = record + weights.down_at(row / kRankChunk, part) +
                    kElement * (row % kRankChunk) * pitch_of(weights.inputs);
    std::memcpy(to, &factors.down[row * row_bytes], row_bytes);
  }
}

}  // namespace

std::optional<LinearArgs> AdaptedProduct::with_gate(LinearArgs product) const {
  if (!may_fuse || !args.epilogue.gated || !can_tile(args.epilogue) || product.is_quantized())
    return std::nullopt;
  product.outputs /= 2;
  product.epilogue = {
      .bias = product.epilogue.bias, .gated = true, .activation = args.epilogue.activation};
  product.out = args.out;
  return product;
}

AdapterRunner::AdapterRunner(const Queue& queue, const Program& program,
                             const CompileOptions& options)
    : queue_(queue),
      program_(program),
      limits_(options.adapters),
      invariant_(options.batch_invariant) {
  if (limits_.slots == 0) return;
  const auto rows_of = [&](ValueId id) -> size_t { return options.limits.most_rows(program[id]); };
  size_t elements = 0;
  for (const op::Linear* op : program.all<op::Linear>()) {
    if (op->gated || (op->residual && !op->activation.is_identity()))
      elements = std::max(elements, rows_of(op->out) * 2 * pitch_of(program[op->out].width));
  }
  size_t slots = 0;
  size_t experts = 0;
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    slots = std::max(slots, rows_of(op->out) * op->routing.chosen);
    experts = std::max(experts, op->experts.size());
    elements = std::max(elements, slots * 2 * pitch_of(program[op->experts[0].up.weight].rows));
  }
  unfinished_ = arena_.allocate(elements * kElement, kActivations);
  experts_ = {arena_.allocate<AdapterTile>(
                  most_tiles(static_cast<int>(slots), static_cast<int>(experts)), kPurpose),
              arena_.allocate<int>(slots, kPurpose), arena_.allocate<int>(slots, kPurpose),
              arena_.allocate<int>(2 * experts * (limits_.slots + 1), kPurpose)};
}

LowRankWeights AdapterRunner::place(const Stack& matrices, int rows, bool is_table) {
  const Shelf& shelf = matrices.front();
  QUIRE_CHECK(shelf.size() <= kMaxParts);
  const WeightSpec& first = program_[shelf.front().weight];
  LowRankWeights weights{.matrices = static_cast<int>(matrices.size()),
                         .inputs = is_table ? first.rows : first.columns,
                         .parts = static_cast<int>(shelf.size()),
                         .most_chunks = ceil_div(limits_.rank, kRankChunk),
                         .is_table = is_table};
  for (int part = 0; part < weights.parts; ++part)
    weights.starts[part + 1] =
        weights.starts[part] + (is_table ? first.columns : program_[shelf[part].weight].rows);
  weights.data =
      arena_.allocate(limits_.slots * matrices.size() * weights.record_bytes(), kPurpose);
  partial_floats_ =
      std::max(partial_floats_, most_tiles(rows, weights.matrices) * weights.tile_floats());
  entries_.push_back({weights, matrices});
  return weights;
}

AdaptedProduct AdapterRunner::bind(const Stack& matrices, int rows, LinearArgs& product) {
  if (!limits_.covers_any(matrices.front())) return {};
  Epilogue& own = product.epilogue;
  if (own.gated && product.outputs % kPack != 0) {
    throw Error(
        "with --enable-lora, the CUDA back end needs an MLP whose size is a multiple of {}, not {}",
        kPack, product.outputs);
  }
  AdaptedProduct adapted{
      .args = {.weights = place(matrices, rows, false),
               .in = product.in,
               .norm = product.norm,
               .epilogue = {.gated = own.gated, .wide = own.wide, .activation = own.activation},
               .out = product.out}};
  product.owns_input = false;
  adapted.may_fuse = !invariant_;
  if (adapted.finishes()) {
    if (own.gated || own.residual != nullptr) product.out = unfinished_;
    product.outputs = adapted.args.weights.outputs();
    adapted.args.epilogue.residual = own.residual;
    own = {.bias = own.bias, .wide = own.wide};
  }
  adapted.args.product = product.out;
  adapted.first_signal =
      std::exchange(signal_count_, signal_count_ + 1 + most_tiles(kTileTokens.back(), 1));
  adapted.adds_first = own.residual == product.out;
  return adapted;
}

AdaptedProduct AdapterRunner::bind_table(WeightId table, int rows, void* out) {
  if (!limits_.sites.contains({table, true})) return {};
  return {.args = {.weights = place({Shelf{op::Projection{table}}}, rows, true),
                   .product = out,
                   .out = out}};
}

void AdapterRunner::allocate() {
  partials_ = arena_.allocate<float>(partial_floats_, kPurpose);
  signals_ = arena_.allocate<int>(signal_count_, kPurpose);
}

// Only the chunks in use are sent. The copies follow the steps that are queued.
void AdapterRunner::load(int slot, const Adapter& adapter) const {
  std::vector<std::byte> records;
  for (const auto& [weights, matrices] : entries_) {
    const auto each_part = [&, &matrices = matrices,
                            is_table = weights.is_table](const auto& visit) {
      for (size_t matrix = 0; matrix < matrices.size(); ++matrix) {
        for (int part = 0; part < std::ssize(matrices[matrix]); ++part) {
          if (const LowRank* factors = adapter.find({matrices[matrix][part].weight, is_table}))
            visit(matrix, part, *factors);
        }
      }
    };
    int rank = 0;
    each_part([&](size_t, int, const LowRank& factors) { rank = std::max(rank, factors.rank); });
    QUIRE_CHECK(rank <= limits_.rank && slot < limits_.slots);
    const size_t bytes = weights.down_at(ceil_div(rank, kRankChunk), 0);
    records.assign(matrices.size() * bytes, {});
    each_part([&, &weights = weights](size_t matrix, int part, const LowRank& factors) {
      put_part(weights, part, factors, &records[matrix * bytes]);
    });
    check(cudaMemcpy2DAsync(weights.record(slot, 0), weights.record_bytes(), records.data(), bytes,
                            bytes, matrices.size(), cudaMemcpyHostToDevice, queue_.stream),
          "loading an adapter");
  }
}

LowRankArgs AdapterRunner::for_step(const AdaptedProduct& product, AdapterTiles tiles) const {
  LowRankArgs args = product.args;
  args.tiles = tiles;
  args.partials = partials_;
  return args;
}

void AdapterRunner::start_step() const {
  check(cudaMemsetAsync(signals_, 0, signal_count_ * sizeof(int), queue_.stream),
        "launching a step");
}

void AdapterRunner::run(const AdaptedProduct& adapted, AdapterTiles tiles, LinearRunner& linear,
                        LinearArgs product, const LinearArgs* next) const {
  if (!adapted.is_on()) return linear.run(product, next);
  const std::optional<LinearArgs> gated = adapted.with_gate(product);
  if (gated && tiles.count == 0) return linear.run(*gated, next);

  const LowRankWeights& weights = adapted.args.weights;
  const bool runs_beside = tiles.count > 0 && tiles.count <= queue_.gpu.multiprocessors &&
                           weights.parts * weights.most_chunks <= kMostCompanionChunks &&
                           (product.epilogue.residual == nullptr || adapted.adds_first) &&
                           linear.takes_companion(gated.value_or(product));
  if (!runs_beside) {
    begin(adapted, tiles);
    linear.run(product, adapted.adds_first ? next : nullptr);
    return end(adapted, tiles, product.rows);
  }

  LowRankArgs change = for_step(adapted, tiles);
  change.product = std::exchange(product.epilogue.residual, product.out);
  change.epilogue = {};
  change.out = product.out;
  linear.run_beside(gated.value_or(product), adapted.finishes() ? nullptr : next, [&] {
    Companion companion = both_products(queue_, change, signals_ + adapted.first_signal);
    if (gated) companion.terms = change.out;
    return companion;
  });
  if (!gated) finish(adapted, product.rows);
}

void AdapterRunner::begin(const AdaptedProduct& product, AdapterTiles tiles) const {
  if (!product.is_on() || tiles.count == 0) return;
  narrow_product(queue_, for_step(product, tiles));
  if (product.adds_first) wide_product(queue_, for_step(product, tiles));
}

void AdapterRunner::begin_table(const AdaptedProduct& product, AdapterTiles tiles,
                                const State& state) const {
  if (product.is_on() && tiles.count > 0) narrow_lookup(queue_, for_step(product, tiles), state);
}

void AdapterRunner::end(const AdaptedProduct& product, AdapterTiles tiles, int rows) const {
  if (!product.is_on() || product.adds_first) return;
  if (tiles.count > 0) return wide_product(queue_, for_step(product, tiles));
  finish(product, rows);
}

void AdapterRunner::finish(const AdaptedProduct& product, int rows) const {
  const LowRankArgs& args = product.args;
  if (!product.finishes()) return;
  const int width = args.weights.outputs() / (args.epilogue.gated ? 2 : 1);
  finish_linear(queue_, {rows, width}, args.product, args.epilogue, args.out);
}

AdapterTiles AdapterRunner::tile_slots(AdapterTiles tokens, const RoutingArgs& routing,
                                       int slots) const {
  if (tokens.count == 0) return {};
  const int most = most_tiles(slots, routing.experts);
  tile_experts(queue_, tokens, limits_.slots, routing, experts_, most);
  return {experts_.list, most, false};
}

}  // namespace quire::cuda
