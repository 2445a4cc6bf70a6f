#include "backends/cuda/forward.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

namespace quire::cuda {
namespace {

NormArgs bind_norm(const std::optional<Norm>& norm, Weights& weights) {
  return norm ? NormArgs{weights.vector(norm->scale), norm->epsilon} : NormArgs{};
}

RopeArgs upload(const RopeSpec& rope, Arena& arena) {
  const std::span frequencies(rope.frequencies);
  auto* memory = arena.allocate<float>(frequencies.size(), "rotary positions");
  check(cudaMemcpy(memory, frequencies.data(), frequencies.size_bytes(), cudaMemcpyHostToDevice),
        "copying rotary frequencies");
  return {memory, static_cast<int>(frequencies.size()), rope.scale};
}

State allocate_state(const StepLimits& limits, const Division& division, Arena& arena) {
  constexpr std::string_view kPurpose =
      "running requests (--max-num-seqs and --max-model-len set their size)";
  const int64_t token_pitch = int64_t{limits.context} + 1;
  const int64_t page_pitch = ceil_div(token_pitch, limits.page_size);
  return {.rows = {.settings = arena.allocate<RowSettings>(limits.rows, kPurpose),
                   .tokens = arena.allocate<TokenId>(limits.rows * token_pitch, kPurpose),
                   .pages = arena.allocate<PageId>(limits.rows * page_pitch, kPurpose),
                   .token_pitch = token_pitch,
                   .page_pitch = page_pitch,
                   .page_shift = std::countr_zero<unsigned>(limits.page_size)},
          .places = arena.allocate<TokenPlace>(limits.tokens, kPurpose),
          .parts = arena.allocate<DecodePart>(division.most_parts(limits.rows), kPurpose),
          .tiles = arena.allocate<QueryTile>(division.most_tiles(limits), kPurpose),
          .tasks = arena.allocate<OutputTask>(limits.outputs, kPurpose),
          .mailbox = arena.allocate<Mailbox>(1, kPurpose)};
}

}  // namespace

Forward::Forward(Program program, const WeightSource& source, const CompileOptions& options,
                 const Queue& queue)
    : program_(std::move(program)),
      plan_(plan_memory(program_)),
      limits_(options.limits),
      queue_(queue),
      attention_(queue, program_, options),
      state_(allocate_state(limits_, division(), arena_)),
      linear_(queue, options.batch_invariant) {
  Weights weights(program_, queue.dtype, arena_);
  allocate_activations();
  for (const RopeSpec& rope : program_.ropes) ropes_.push_back(upload(rope, arena_));
  for (const Op& op : program_.ops) {
    launches_.push_back(std::visit([&](const auto& any) { return bind(any, weights); }, op));
  }
  linear_.allocate();
  weights.load(source);
  check(cudaDeviceSynchronize(), "loading the model");
}

int Forward::max_rows(const ValueSpec& value) const {
  return value.rows == ValueSpec::Rows::tokens ? limits_.tokens : limits_.outputs;
}

void Forward::allocate_activations() {
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const bool wide = i == plan_.buffer_of[raw(program_.logits)];
    const ValueSpec& value = plan_.buffers[i];
    const size_t row_bytes = pitch_of(value.width) * size_of(wide ? DType::f32 : queue_.dtype);
    buffers_.push_back(arena_.allocate(max_rows(value) * row_bytes, kActivations));
  }
}

size_t Forward::page_bytes(const CacheSpec& cache) const {
  return 2 * size_of(queue_.dtype) * limits_.page_size * cache.heads * cache.head_dim;
}

size_t Forward::page_bytes() const {
  size_t bytes = 0;
  for (const CacheSpec& cache : program_.caches) bytes += page_bytes(cache);
  return bytes;
}

void Forward::allocate_cache(int pages) {
  pages_ = pages;
  // All ones is NaN, so a read of a position that was never written cannot pass unnoticed.
  std::byte* memory = arena_.allocate(pages * page_bytes(), "the cache", 0xff);
  for (const CacheSpec& cache : program_.caches) {
    caches_.push_back(memory);
    memory += pages * page_bytes(cache);
  }
}

void Forward::run(const Shape& shape, const std::function<void()>& after_each) {
  for (size_t i = 0; i < launches_.size(); ++i) {
    const ValueSpec& out = program_[output_of(program_.ops[i])];
    const int rows = out.rows == ValueSpec::Rows::tokens ? shape.tokens : shape.outputs;
    if (rows > 0) launches_[i]({rows, out.width}, shape);
    if (after_each) after_each();
  }
}

Forward::Launch Forward::bind(const op::Embed& op, Weights& weights) {
  return [this, op, table = weights.matrix({Group{op.table}})](Extent extent, const Shape&) {
    embed(queue_, extent, state_, table, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::RmsNorm& op, Weights& weights) {
  return [this, op, norm = bind_norm(op.norm, weights)](Extent extent, const Shape&) {
    rms_norm(queue_, extent, buffer(op.in), norm, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Add& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    add(queue_, extent, buffer(op.left), buffer(op.right), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::SelectOutputs& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    select_outputs(queue_, extent, state_, buffer(op.in), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Linear& op, Weights& weights) {
  QUIRE_CHECK(!op.gate || op.gate == Activation::silu);
  LinearArgs args{.rows = max_rows(program_[op.out]),
                  .inputs = program_[op.in].width,
                  .outputs = program_[op.out].width,
                  .in = buffer(op.in),
                  .norm = bind_norm(op.norm, weights),
                  .weight = weights.matrix(stack_of(op)),
                  .epilogue = {.bias = weights.biases(op),
                               .gated = op.gate.has_value(),
                               .residual = op.residual ? buffer(*op.residual) : nullptr,
                               .wide = op.out == program_.logits},
                  .out = buffer(op.out)};
  linear_.reserve(args);
  const size_t index = launches_.size();
  linears_[index] = args;
  return [this, index](Extent extent, const Shape&) { linear(index, extent.rows); };
}

Forward::Launch Forward::bind(const op::Attention& op, Weights& weights) {
  const CacheSpec& cache = program_[op.cache];
  AttentionArgs args{.heads = op.heads,
                     .key_heads = cache.heads,
                     .head_dim = cache.head_dim,
                     .query_norm = bind_norm(op.query_norm, weights),
                     .key_norm = bind_norm(op.key_norm, weights),
                     .rope = op.rope ? ropes_[raw(*op.rope)] : RopeArgs{},
                     .scale = op.scale,
                     .qkv = buffer(op.qkv),
                     .out = buffer(op.out)};
  return [this, args, id = op.cache](Extent, const Shape& shape) mutable {
    args.cache = caches_[raw(id)];
    args.pages = pages_;
    attention_.run(args, state_, shape);
  };
}

void Forward::linear(size_t index, int rows) {
  LinearArgs& args = linears_.at(index);
  args.rows = rows;
  const auto next = linears_.find(index + 1);
  linear_.run(args, next == linears_.end() ? nullptr : &next->second);
}

}  // namespace quire::cuda
