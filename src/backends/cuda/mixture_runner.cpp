#include "backends/cuda/mixture_runner.h"

#include <algorithm>

#include "backends/cuda/kernels/hopper/tiled_experts.h"
#include "backends/cuda/kernels/hopper/tiled_linear.h"
#include "backends/cuda/kernels/inputs.h"

namespace quire::cuda {

MixtureRunner::MixtureRunner(const Queue& queue, const Program& program, const StepLimits& limits,
                             AdapterRunner& adapters)
    : queue_(queue), adapters_(adapters), most_rows_(std::max(limits.tokens, limits.outputs)) {
  const std::vector<const op::Mixture*> ops = program.all<op::Mixture>();
  if (ops.empty()) return;
  int experts = 0;
  int chosen = 0;
  int width = 0;
  int hidden = 0;
  bool stages = false;
  for (const op::Mixture* op : ops) {
    experts = std::max(experts, program[op->router.weight].rows);
    chosen = std::max(chosen, op->routing.chosen);
    width = std::max(width, program[op->out].width);
    hidden = std::max(hidden, program[op->experts[0].up.weight].rows);
    for (const auto& [gate, up, down] : op->experts) {
      for (const WeightId id : {up.weight, down.weight}) {
        const std::optional<Quantization>& quantization = program[id].quantization;
        stages |= quantization && (quantization->order || quantization->rounds_inputs);
      }
    }
  }
  const size_t rows = most_rows_;
  const size_t slots = rows * chosen;
  logits_ = arena_.allocate<float>(rows * pitch_of(experts), kActivations);
  choices_ = arena_.allocate<Choice>(slots, kActivations);
  loads_ = arena_.allocate<int>(experts, kActivations);
  used_ = arena_.allocate<int>(ops.size(), kActivations);
  groups_ = {arena_.allocate<Group>(slots, kActivations), arena_.allocate<int>(1, kActivations)};
  normed_ = arena_.allocate<uint16_t>(rows * pitch_of(width), kActivations);
  slots_ = arena_.allocate<uint16_t>(slots * pitch_of(width), kActivations);
  hidden_ = arena_.allocate<uint16_t>(slots * pitch_of(hidden), kActivations);
  token_scales_ = arena_.allocate<float>(rows, kActivations);
  slot_scales_ = arena_.allocate<float>(slots, kActivations);
  if (stages)
    staged_ = arena_.allocate<uint16_t>(slots * pitch_of(std::max(width, hidden)), kActivations);
}

MixtureArgs MixtureRunner::bind(const Program& program, const op::Mixture& op, Weights& weights) {
  const auto experts = static_cast<int>(op.experts.size());
  Stack pairs;
  Stack layers;  // All gates, and then all values.
  Stack down;
  for (const op::Mixture::Expert& expert : op.experts) layers.push_back({expert.gate});
  for (const op::Mixture::Expert& expert : op.experts) {
    pairs.push_back({expert.gate, expert.up});
    layers.push_back({expert.up});
    down.push_back({expert.down});
  }
  const bool fuses_gate = !adapters_.limits().covers_any(pairs.front());
  const Stack& up = fuses_gate ? layers : pairs;
  const WeightSpec& shape = program[op.experts[0].up.weight];
  const Routing& routing = op.routing;
  const Matrix ups = weights.matrix(up, fuses_gate);
  const Matrix downs = weights.matrix(down);
  MixtureArgs args{
      .norm = weights.norm(op.norm),
      .routing = {.routed = program[op.router.weight].rows,
                  .first = op.first_expert,
                  .experts = experts,
                  .chosen = routing.chosen,
                  .sigmoid = routing.sigmoid,
                  .renormalizes = routing.renormalizes,
                  .scale = routing.scale,
                  .expert_scales = weights.floats(routing.expert_scales),
                  .choice_bias = weights.floats(routing.choice_bias),
                  .groups = routing.groups,
                  .chosen_groups = routing.chosen_groups,
                  .group_votes = routing.group_votes,
                  .logits = logits_,
                  .choices = choices_,
                  .loads = loads_,
                  .used = used_ + bound_++},
      .up = {.inputs = shape.columns,
             .outputs = shape.rows,
             .weight = ups.data,
             .epilogue = {.bias = weights.biases(up), .gated = true, .activation = op.activation},
             .out = hidden_,
             .stacked = experts,
             .bands = ups.bands},
      .down = {.inputs = shape.rows,
               .outputs = shape.columns,
               .in = hidden_,
               .weight = downs.data,
               .epilogue = {.bias = weights.biases(down)},
               .out = slots_,
               .stacked = experts,
               .bands = downs.bands}};
  args.adapted_up = adapters_.bind(pairs, most_rows_ * routing.chosen, args.up);
  args.adapted_down = adapters_.bind(down, most_rows_ * routing.chosen, args.down);
  args.adapted_up.args.norm = args.norm;
  args.adapted_up.args.sources = adapters_.tokens_of_slots();
  return args;
}

void MixtureRunner::multiply(LinearArgs args, Groups groups, bool tiled) const {
  if (!args.is_quantized()) return (tiled ? tiled_experts : multiply_groups)(queue_, args, groups);
  if (args.rounding.is_on()) return tiled_expert_fp8(queue_, args, groups);
  if (args.bands.orders != nullptr) {
    reorder_slots(queue_, args, groups, staged_);
    args.in = staged_;
    groups.one_input = false;
  }
  (tiled ? tiled_expert_bands : multiply_bands)(queue_, args, groups);
}

void MixtureRunner::run(MixtureArgs args, int rows, AdapterTiles tokens) const {
  const int experts = args.routing.experts;
  const int slots = args.up.rows = args.down.rows = rows * args.routing.chosen;
  const bool tiled = queue_.gpu.hopper && can_tile(args.up.epilogue);
  for (LinearArgs* product : {&args.up, &args.down}) {
    if (tiled && product->bands.takes_fp8) product->rounding = product->rounding_with(slot_scales_);
  }
  Groups groups = groups_;
  groups.size = tiled ? tiled_group_size(slots / args.routing.routed) : kPlainGroupSize;
  if (args.up.unpacks() || args.down.unpacks()) groups.size = std::min(groups.size, kMostBandSlots);
  groups.most = std::min(slots, experts + slots / groups.size);
  groups.one_input = rows == 1;

  const Extent extent{rows, args.up.inputs};
  NextInputs inputs{args.norm, normed_, args.up.rounding};
  if (!groups.one_input && inputs.rounding.token_scales != nullptr)
    inputs.rounding.token_scales = token_scales_;
  route(queue_, extent, args.routing, groups, args.in, inputs);
  const void* in = inputs.changes_rows() ? normed_ : args.in;
  if (!groups.one_input)
    sort_slots(queue_, extent, args.routing, groups, in, inputs.rounding, slots_, slot_scales_);
  args.up.in = groups.one_input ? in : slots_;

  const bool adapts = args.adapted_up.is_on() || args.adapted_down.is_on();
  const AdapterTiles tiles =
      adapts ? adapters_.tile_slots(tokens, args.routing, slots) : AdapterTiles{};
  if (args.up.rounding.is_on() && args.up.outputs % kFp8Run == 0 && !adapts)
    args.up.out_scale = args.down.rounding.fixed_scale;
  args.adapted_up.args.in = args.in;
  adapters_.begin(args.adapted_up, tiles);
  multiply(args.up, groups, tiled);
  adapters_.end(args.adapted_up, tiles, slots);
  adapters_.begin(args.adapted_down, tiles);
  if (args.down.rounding.is_on() && args.up.out_scale == 0) {
    stage_inputs(queue_, args.down, args.down.rounding, staged_);
    args.down.in = staged_;
  }
  groups.one_input = false;
  groups.known_early = true;
  multiply(args.down, groups, tiled);
  adapters_.end(args.adapted_down, tiles, slots);
  combine(queue_, extent, args.routing, slots_, args.residual, args.out);
}

std::vector<int> MixtureRunner::experts_used() const {
  std::vector<int> used(bound_);
  if (bound_ == 0) return used;
  check(cudaMemcpy(used.data(), used_, used.size() * sizeof(int), cudaMemcpyDeviceToHost),
        "counting experts");
  return used;
}

}  // namespace quire::cuda
