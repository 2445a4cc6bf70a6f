// How each op finds its weights and its buffers, and which kernels it launches.

#include "backends/cuda/forward.h"
#include "backends/cuda/kernels/gather.h"

namespace quire::cuda {

Forward::Launch Forward::bind(const op::Embed& op, Weights& weights) {
  const Matrix matrix = weights.matrix({Shelf{op::Projection{op.table}}});
  const Table table{matrix.data, matrix.bands, program_[op.table].rows, op};
  const AdaptedProduct adapted = adapters_.bind_table(op.table, limits_.tokens, buffer(op.out));
  return [this, op, table, adapted](Extent extent, const Shape& shape) {
    embed(queue_, extent, state_, table, buffer(op.out));
    adapters_.begin_table(adapted, tiles_of(op.out, shape), state_);
    adapters_.end(adapted, tiles_of(op.out, shape), extent.rows);
  };
}

Forward::Launch Forward::bind(const op::Normalize& op, Weights& weights) {
  const NormalizeArgs args{
      .in = buffer(op.in),
      .norm = weights.norm(op.norm),
      .bias = weights.tensor(op.norm.bias),
      .centres = op.norm.centres,
      .groups = op.groups,
      .shares_scale = op.norm.scale && program_[*op.norm.scale].columns < program_[op.in].width,
      .residual = buffer(op.residual),
      .out = buffer(op.out)};
  return [this, args](Extent extent, const Shape&) { normalize(queue_, extent, args); };
}

Forward::Launch Forward::bind(const op::Add& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    add(queue_, extent, buffer(op.left), buffer(op.right), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Activate& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    activate(queue_, extent, buffer(op.in), program_[op.in].width, op.activation, buffer(op.value),
             buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Slice& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    slice(queue_, extent, buffer(op.in), program_[op.in].width, op.first, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Join& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    join(queue_, extent, buffer(op.left), program_[op.left].width, buffer(op.right),
         buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::SelectOutputs& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    select_outputs(queue_, extent, state_, buffer(op.in), op.pool, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Reduce& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    peers_.reduce(extent, buffer(op.in), buffer(op.residual), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Gather& op, Weights& /*weights*/) {
  return [this, op, wide = program_.is_wide(op.out)](Extent extent, const Shape&) {
    peers_.gather(extent.rows, op, wide, buffer(op.in), buffer(op.out));
  };
}

Forward::Launch Forward::bind_product(const op::Linear& op, LinearArgs args, Weights& weights) {
  args.rows = limits_.most_rows(program_[op.out]);
  args.inputs = program_[op.in].width;
  args.in = buffer(op.in);
  args.norm = weights.norm(op.norm);
  const AdaptedProduct adapted = adapters_.bind({op.projections}, args.rows, args);
  const Stack stack = args.epilogue.gated ? stack_of(op) : Stack{op.projections};
  const Matrix matrix = weights.matrix(stack, args.epilogue.gated);
  args.weight = matrix.data;
  args.bands = matrix.bands;
  args.epilogue.bias = weights.biases(stack);
  linear_.reserve(args);
  if (const std::optional<LinearArgs> gated = adapted.with_gate(args)) linear_.reserve(*gated);
  const size_t index = launches_.size();
  linears_[index] = args;
  return [this, index, adapted, out = op.out](Extent extent, const Shape& shape) {
    adapters_.run(adapted, tiles_of(out, shape), linear_, *linear_at(index, extent.rows),
                  linear_at(index + 1, extent.rows));
  };
}

Forward::Launch Forward::bind(const op::Linear& op, Weights& weights) {
  return bind_product(op,
                      {.outputs = program_[op.out].width,
                       .epilogue = {.gated = op.gated,
                                    .residual = buffer(op.residual),
                                    .wide = program_.is_wide(op.out),
                                    .activation = op.activation},
                       .out = buffer(op.out),
                       .owns_input = readers_[raw(op.in)] == 1},
                      weights);
}

Forward::Launch Forward::bind(const op::HeadLinear& op, Weights& weights) {
  Stack stack;
  for (const WeightId weight : op.weights) stack.push_back({op::Projection{weight}});
  LinearArgs args{.inputs = program_[op.weights[0]].columns,
                  .outputs = program_[op.weights[0]].rows,
                  .in = buffer(op.in),
                  .weight = weights.matrix(stack).data,
                  .out = buffer(op.out),
                  .stacked = static_cast<int>(op.weights.size())};
  return [this, args, kept = op.kept](Extent extent, const Shape&) mutable {
    args.rows = extent.rows;
    multiply_heads(queue_, args, kept);
  };
}

Forward::Launch Forward::bind(const op::Mixture& op, Weights& weights) {
  MixtureArgs args = mixture_.bind(program_, op, weights);
  args.in = buffer(op.in);
  args.residual = buffer(op.residual);
  args.out = buffer(op.out);
  const op::Linear router{.in = op.router_in.value_or(op.in),
                          .projections = {op.router},
                          .out = op.out,
                          .norm = op.router_in ? std::nullopt : op.norm};
  const Launch route = bind_product(
      router,
      {.outputs = args.routing.routed, .epilogue = {.wide = true}, .out = mixture_.logits()},
      weights);
  return [this, args, route, out = op.out](Extent extent, const Shape& shape) {
    route(extent, shape);
    mixture_.run(args, extent.rows, tiles_of(out, shape));
  };
}

Forward::Launch Forward::bind(const op::Attention& op, Weights& weights) {
  const CacheSpec& cache = program_[op.cache];
  const CacheQuantization narrow = cache.quantization.value_or(CacheQuantization{});
  AttentionArgs args{.heads = op.heads,
                     .key_heads = cache.heads,
                     .head_dim = cache.head_dim,
                     .query_norm = weights.norm(op.query_norm),
                     .key_norm = weights.norm(op.key_norm),
                     .rope = op.rope ? ropes_[raw(*op.rope)] : RopeArgs{},
                     .scale = op.scale * narrow.key_scale,
                     .qkv = buffer(op.qkv),
                     .out = buffer(op.out),
                     .window = cache.window,
                     .latent_dim = cache.latent,
                     .latent = buffer(op.latent),
                     .stores = op.stores,
                     .causal = op.causal,
                     .value_epsilon = op.value_epsilon,
                     .cap = op.cap,
                     .sinks = weights.floats(op.sinks),
                     .is_narrow = cache.quantization.has_value(),
                     .narrow = narrow};
  State state = state_;
  if (op.in_windows) state.tiles = state.other_tiles;
  return [this, args, state, id = op.cache, next = launches_.size() + 1](
             Extent extent, const Shape& shape) mutable {
    cache_.locate(id, args);
    if (args.value_dim() % kFp8Run == 0)
      args.out_scale = linear_.delegate_rounding(linear_at(next, extent.rows), args.out);
    attention_.run(args, state, shape);
  };
}

// What a convolution writes is there again once that has been run again.
const void* Forward::keep(ValueId input, std::vector<Launch>& before) {
  if (const auto found = kept_.find(input); found != kept_.end()) return found->second;
  const int width = program_[input].width;
  void* copy =
      arena_.allocate(size_of(queue_.dtype) * limits_.doubtful() * pitch_of(width), kActivations);
  before.emplace_back([this, input, width, copy](Extent extent, const Shape& shape) {
    if (shape.has_drafts)
      slice(queue_, {std::min(extent.rows, limits_.doubtful()), width}, buffer(input), width, 0,
            copy);
  });
  return kept_[input] = copy;
}

Forward::Launch Forward::bind(const op::Convolve& op, Weights& weights) {
  ConvolveArgs args{.in = buffer(op.in),
                    .in_width = program_[op.in].width,
                    .channels = program_[op.weight].rows,
                    .taps = program_[op.weight].columns,
                    .weights = weights.floats(op.weight),
                    .bias = weights.floats(op.bias),
                    .out = buffer(op.out)};
  std::vector<Launch> before;
  if (speculates_) {
    ConvolveArgs again = args;
    again.in = keep(op.in, before);
    kept_[op.out] = args.out;
    replays_.emplace_back(
        [this, again, id = op.out](const Queue& queue, const Shape& shape) mutable {
          again.memory = cache_.state_of(id);
          convolve(queue, again, state_, std::min(shape.tokens, limits_.doubtful()), shape.spans,
                   false);
        });
  }
  return [this, args, before, id = op.out](Extent extent, const Shape& shape) mutable {
    for (const Launch& launch : before) launch(extent, shape);
    args.memory = cache_.state_of(id);
    convolve(queue_, args, state_, shape.tokens, shape.spans,
             shape.tiles == 0 && !shape.has_drafts);
  };
}

Forward::Launch Forward::bind(const op::Scan& op, Weights& weights) {
  ScanArgs args{.delta = op.rule == op::Scan::Rule::delta,
                .qkv = buffer(op.qkv),
                .gates = buffer(op.gates),
                .gates_width = program_[op.gates].width,
                .heads = op.heads,
                .key_heads = op.key_heads,
                .key_dim = op.key_dim,
                .value_dim = op.value_dim,
                .log_rate = weights.floats(op.log_rate),
                .step_bias = weights.floats(op.step_bias),
                .skip = weights.floats(op.skip),
                .least_step = op.least_step,
                .most_step = op.most_step,
                .out = buffer(op.out)};
  std::vector<Launch> before;
  if (speculates_) {
    ScanArgs again = args;
    again.qkv = keep(op.qkv, before);
    again.gates = keep(op.gates, before);
    replays_.emplace_back(
        [this, again, id = op.out](const Queue& queue, const Shape& shape) mutable {
          again.memory = cache_.state_of(id);
          scan_tokens(queue, again, state_, shape.spans);
        });
  }
  return [this, args, before, id = op.out](Extent extent, const Shape& shape) mutable {
    for (const Launch& launch : before) launch(extent, shape);
    args.memory = cache_.state_of(id);
    // Chunks round otherwise than tokens, so they would let the cut of a prompt show.
    if (division().only_tiles) return scan_tokens(queue_, args, state_, shape.spans);
    if (shape.tiles > 0) scan_chunks(queue_, args, state_, shape.tokens, shape.spans, chunks_);
    if (shape.contexts > 0) scan_tokens(queue_, args, state_, shape.spans);
  };
}

}  // namespace quire::cuda
