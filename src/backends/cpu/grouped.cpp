#include "backends/cpu/grouped.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quire::cpu {

GroupedRunner::GroupedRunner(const Program& program, const StepLimits& limits,
                             const Weights& weights, const Values& values, Processor& processor,
                             LinearRunner& linear, AdapterRunner& adapters)
    : program_(program),
      weights_(weights),
      values_(values),
      processor_(processor),
      linear_(linear),
      adapters_(adapters),
      routers_(processor.pool.size()) {
  for (const op::HeadLinear* op : program.all<op::HeadLinear>()) {
    results_.reserve(limits.most_rows(program[op->out]) * op->weights.size(),
                     program[op->weights[0]].rows);
  }
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    const size_t rows = limits.most_rows(program[op->out]);
    hidden_.reserve(rows, program[op->router.weight].rows);
    hidden_.reserve(rows * op->routing.chosen, program[op->experts[0].up.weight].rows);
    results_.reserve(rows * op->routing.chosen, program[op->out].width);
  }
}

// A product writes whole panels, so each head's result has rows of its own at first.
void GroupedRunner::run(const op::HeadLinear& op, int rows) {
  const WeightSpec& shape = program_[op.weights[0]];
  const auto heads = static_cast<int>(op.weights.size());
  const Matrix& in = values_[op.in];
  const Matrix results = results_.matrix(shape.rows);
  const int in_size = op.kept + shape.columns;
  jobs_.clear();
  for (int head = 0; head < heads; ++head) {
    jobs_.push_back({.rows = rows,
                     .in = in.columns(head * in_size + op.kept, shape.columns),
                     .weights = &weights_.matrix(op.weights[head]),
                     .out = results.from(head * rows)});
  }
  linear_.run(jobs_);
  processor_.for_each_row(rows, values_[op.out].width, [&](int row) {
    float* next = values_[op.out][row].data();
    for (int head = 0; head < heads; ++head) {
      next = std::copy_n(&in[row][head * in_size], op.kept, next);
      next = std::ranges::copy(results[head * rows + row], next).out;
    }
  });
}

void GroupedRunner::route(const op::Mixture& op, std::span<const int> adapters) {
  const auto rows = static_cast<int>(adapters.size());
  const size_t chosen = op.routing.chosen;
  const Matrix logits = hidden_.matrix(program_[op.router.weight].rows);
  const LinearJob job{.rows = rows,
                      .in = values_[op.router_in.value_or(op.in)],
                      .norm = op.router_in ? RowNorm{} : weights_.norm(op.norm),
                      .weights = &weights_.matrix(op.router.weight),
                      .out = logits};
  adapters_.run(std::array{AdaptedJob{job, {&op.router, 1}, false, adapters.data()}});
  choices_.resize(rows * chosen);
  processor_.pool.for_each(rows, [&](int row, int thread) {
    routers_[thread].choose(op.routing, weights_, processor_.kernels, logits[row],
                            std::span(choices_).subspan(row * chosen, chosen));
  });
}

void GroupedRunner::sort_by_expert(const op::Mixture& op, std::span<const int> adapters) {
  const auto experts = static_cast<int>(op.experts.size());
  first_slot_.assign(experts + 1, 0);
  for (Choice& choice : choices_) {
    // Those of other ranks' experts get the slots after the last that are used.
    choice.expert -= op.first_expert;
    if (choice.expert < 0 || choice.expert > experts) choice.expert = experts;
    ++first_slot_[choice.expert];
  }
  std::partial_sum(first_slot_.begin(), first_slot_.end(), first_slot_.begin());
  slot_of_choice_.resize(choices_.size());
  token_of_slot_.resize(choices_.size());
  adapter_of_slot_.resize(choices_.size());
  for (int i = static_cast<int>(choices_.size()) - 1; i >= 0; --i) {
    slot_of_choice_[i] = --first_slot_[choices_[i].expert];
    token_of_slot_[slot_of_choice_[i]] = i / op.routing.chosen;
    adapter_of_slot_[slot_of_choice_[i]] = adapters[i / op.routing.chosen];
  }
}

int GroupedRunner::run(const op::Mixture& op, std::span<const int> adapters) {
  const auto rows = static_cast<int>(adapters.size());
  if (rows == 0) return 0;
  route(op, adapters);
  sort_by_expert(op, adapters);

  const Matrix hidden = hidden_.matrix(program_[op.experts[0].up.weight].rows);
  const Matrix results = results_.matrix(values_[op.out].width);
  const auto run_experts = [&](const auto& job_of) {
    expert_jobs_.clear();
    for (size_t i = 0; i < op.experts.size(); ++i) {
      if (first_slot_[i] == first_slot_[i + 1]) continue;
      AdaptedJob& added = expert_jobs_.emplace_back(job_of(i, first_slot_[i]));
      added.job.rows = first_slot_[i + 1] - first_slot_[i];
      added.job.weights = &weights_.matrix(added.projections[0].weight);
      added.adapters = &adapter_of_slot_[first_slot_[i]];
    }
    if (!expert_jobs_.empty()) adapters_.run(expert_jobs_);
  };
  pairs_.resize(op.experts.size());
  run_experts([&](size_t expert, int slot) {
    pairs_[expert] = {op.experts[expert].gate, op.experts[expert].up};
    return AdaptedJob{.job = {.in = values_[op.in],
                              .picks = &token_of_slot_[slot],
                              .norm = weights_.norm(op.norm),
                              .activation = op.activation,
                              .out = hidden.from(slot)},
                      .projections = pairs_[expert],
                      .gated = true};
  });
  run_experts([&](size_t expert, int slot) {
    return AdaptedJob{.job = {.in = hidden.from(slot), .out = results.from(slot)},
                      .projections = {&op.experts[expert].down, 1}};
  });

  const int chosen = op.routing.chosen;
  processor_.for_each_row(rows, chosen * results.width, [&](int row) {
    const std::span<float> out = values_[op.out][row];
    if (!op.residual) std::ranges::fill(out, 0);
    const float* sum = op.residual ? values_[*op.residual][row].data() : out.data();
    for (int i = row * chosen; i < (row + 1) * chosen; ++i) {
      if (slot_of_choice_[i] >= first_slot_.back()) continue;
      processor_.kernels.blend(results[slot_of_choice_[i]], choices_[i].share,
                               std::exchange(sum, out.data()), 1, out.data());
    }
  });
  return static_cast<int>(expert_jobs_.size());
}

}  // namespace quire::cpu
