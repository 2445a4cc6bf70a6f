#include "backends/cuda/forward.h"

#include <algorithm>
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

}  // namespace

Forward::Forward(Program program, const WeightSource& source, const CompileOptions& options,
                 const Queue& queue, const State& state)
    : program_(std::move(program)),
      plan_(plan_memory(program_)),
      limits_(options.limits),
      invariant_(options.batch_invariant),
      queue_(queue),
      state_(state),
      linear_(queue, invariant_) {
  Weights weights(program_, queue.dtype, arena_);
  allocate_activations();
  allocate_split_scratch();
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

void Forward::allocate_split_scratch() {
  int heads = 1;
  int key_heads = 1;
  for (const Op& op : program_.ops) {
    if (const auto* attention = std::get_if<op::Attention>(&op)) {
      heads = std::max(heads, attention->heads);
      key_heads = std::max(key_heads, program_[attention->cache].heads);
    }
  }
  if (invariant_) return;
  max_splits_ = std::clamp(2 * queue_.gpu.multiprocessors / key_heads, 1, kMaxSplits);
  split_scratch_ = {arena_.allocate<float>(max_splits_ * heads * kPartialSize, kActivations),
                    arena_.allocate<int>(max_splits_ * heads, kActivations)};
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
  if (cache.head_dim % kPack != 0 || cache.head_dim > kMaxHeadDim) {
    throw Error("the CUDA back end needs a head size that is a multiple of {} up to {}, not {}",
                kPack, kMaxHeadDim, cache.head_dim);
  }
  AttentionArgs args{.heads = op.heads,
                     .key_heads = cache.heads,
                     .head_dim = cache.head_dim,
                     .query_norm = bind_norm(op.query_norm, weights),
                     .key_norm = bind_norm(op.key_norm, weights),
                     .rope = op.rope ? ropes_[raw(*op.rope)] : RopeArgs{},
                     .scale = op.scale,
                     .qkv = buffer(op.qkv),
                     .out = buffer(op.out)};
  if (!heads_fit(queue_.gpu, args)) {
    throw Error("{} attention heads of size {} are too many for this GPU's shared memory", op.heads,
                cache.head_dim);
  }
  return [this, args, id = op.cache](Extent, const Shape& shape) mutable {
    args.cache = caches_[raw(id)];
    attention(args, shape);
  };
}

void Forward::linear(size_t index, int rows) {
  const auto rows_of = [&](size_t i) { return program_[output_of(program_.ops[i])].rows; };
  LinearArgs& args = linears_.at(index);
  args.rows = rows;
  const auto next = linears_.find(index + 1);
  const bool follows = next != linears_.end() && rows_of(index + 1) == rows_of(index);
  linear_.run(args, follows ? &next->second : nullptr);
}

void Forward::attention(const AttentionArgs& args, const Shape& shape) {
  if (shape.tiles > 0 || invariant_) store_heads(queue_, args, state_, shape.tokens, invariant_);
  if (shape.tiles > 0) prefill_attention(queue_, args, state_, shape.tiles);
  if (shape.parts == 0) return;
  if (invariant_) {
    invariant_decode_attention(queue_, args, state_, shape.parts);
  } else {
    decode_attention(shape.tiles > 0 ? queue_.serial() : queue_, args, state_, split_scratch_,
                     shape.parts, std::min(shape.tokens, shape.parts) > max_splits_);
  }
}

}  // namespace quire::cuda
