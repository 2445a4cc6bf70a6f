#include "backends/cuda/mixture_runner.h"

#include <algorithm>

#include "backends/cuda/kernels/hopper/tiled_experts.h"
#include "backends/cuda/kernels/hopper/tiled_linear.h"

namespace quire::cuda {

MixtureRunner::MixtureRunner(const Queue& queue, const Program& program, const StepLimits& limits)
    : queue_(queue) {
  const std::vector<const op::Mixture*> ops = program.all<op::Mixture>();
  if (ops.empty()) return;
  int experts = 0;
  int chosen = 0;
  int width = 0;
  int hidden = 0;
  for (const op::Mixture* op : ops) {
    experts = std::max(experts, static_cast<int>(op->experts.size()));
    chosen = std::max(chosen, op->routing.chosen);
    width = std::max(width, program[op->out].width);
    hidden = std::max(hidden, program[op->experts[0].up.weight].rows);
  }
  const size_t rows = std::max(limits.tokens, limits.outputs);
  const size_t slots = rows * chosen;
  logits_ = arena_.allocate<float>(rows * pitch_of(experts), kActivations);
  choices_ = arena_.allocate<Choice>(slots, kActivations);
  loads_ = arena_.allocate<int>(experts, kActivations);
  used_ = arena_.allocate<int>(ops.size(), kActivations);
  groups_ = {arena_.allocate<Group>(slots, kActivations), arena_.allocate<int>(1, kActivations)};
  normed_ = arena_.allocate<uint16_t>(rows * pitch_of(width), kActivations);
  slots_ = arena_.allocate<uint16_t>(slots * pitch_of(width), kActivations);
  hidden_ = arena_.allocate<uint16_t>(slots * pitch_of(hidden), kActivations);
}

MixtureArgs MixtureRunner::bind(const Program& program, const op::Mixture& op, Weights& weights) {
  const auto experts = static_cast<int>(op.experts.size());
  Stack up;
  Stack down;
  for (const op::Mixture::Expert& expert : op.experts) up.push_back({expert.gate});
  for (const op::Mixture::Expert& expert : op.experts) {
    up.push_back({expert.up});
    down.push_back({expert.down});
  }
  const WeightSpec& shape = program[op.experts[0].up.weight];
  const Routing& routing = op.routing;
  return {
      .norm = weights.norm(op.norm),
      .routing = {.experts = experts,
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
             .weight = weights.matrix(up),
             .epilogue = {.bias = weights.biases(up), .gated = true, .activation = op.activation},
             .out = hidden_,
             .stacked = experts},
      .down = {.inputs = shape.rows,
               .outputs = shape.columns,
               .in = hidden_,
               .weight = weights.matrix(down),
               .epilogue = {.bias = weights.biases(down)},
               .out = slots_,
               .stacked = experts}};
}

void MixtureRunner::run(MixtureArgs args, int rows) const {
  const int experts = args.routing.experts;
  const int slots = args.up.rows = args.down.rows = rows * args.routing.chosen;
  const bool tiled = queue_.gpu.hopper && can_tile(args.up.epilogue);
  Groups groups = groups_;
  groups.size = tiled ? tiled_group_size(slots / experts) : kPlainGroupSize;
  groups.most = std::min(slots, experts + slots / groups.size);
  groups.one_input = rows == 1;

  const Extent extent{rows, args.up.inputs};
  route(queue_, extent, args.routing, groups, args.in, args.norm, normed_);
  const void* in = args.norm.scale != nullptr ? normed_ : args.in;
  if (!groups.one_input) sort_slots(queue_, extent, args.routing, groups, in, slots_);
  args.up.in = groups.one_input ? in : slots_;

  const auto multiply = tiled ? tiled_experts : multiply_groups;
  multiply(queue_, args.up, groups);
  groups.one_input = false;
  groups.known_early = true;
  multiply(queue_, args.down, groups);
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
