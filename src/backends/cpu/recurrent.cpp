#include "backends/cpu/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

namespace quire::cpu {
namespace {

constexpr int kChannelsPerTask = 512;
// A head's panels take turns at these while their queries and keys are in the core's cache.
constexpr int kTokensPerTurn = 32;

float softplus(float x) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }

std::span<float> aligned(std::vector<float>& memory, size_t floats) {
  memory.resize(floats + kCacheLine / sizeof(float));
  void* start = memory.data();
  size_t room = memory.size() * sizeof(float);
  return {static_cast<float*>(std::align(kCacheLine, floats * sizeof(float), start, room)), floats};
}

}  // namespace

RecurrentRunner::RecurrentRunner(const Program& program, const Weights& weights,
                                 const Values& values, Processor& processor)
    : program_(program),
      weights_(weights),
      values_(values),
      processor_(processor),
      of_thread_(processor.pool.size()) {
  const auto place = [&](ValueId owner, size_t floats) {
    first_float_[owner] = std::exchange(state_floats_, state_floats_ + floats);
  };
  for (const op::Scan* op : program.all<op::Scan>()) place(op->out, op->heads * head_floats(*op));
  for (const op::Convolve* op : program.all<op::Convolve>()) {
    place(op->out, (program[op->weight].columns - 1) * size_t(program[op->weight].rows));
  }
}

size_t RecurrentRunner::head_floats(const op::Scan& op) const {
  return size_t(op.key_dim) * round_up(op.value_dim, processor_.kernels.panel_columns());
}

void RecurrentRunner::keep(ValueId value, const Batch& batch) {
  if (batch.doubtful_tokens == 0) return;
  Inputs& kept = kept_[value];
  kept.clear();
  for (int token = 0; token < batch.doubtful_tokens; ++token)
    kept.insert(kept.end(), values_[value][token].begin(), values_[value][token].end());
}

void RecurrentRunner::restore(ValueId value, size_t tokens) const {
  const Matrix& rows = values_[value];
  for (size_t token = 0; token < tokens; ++token)
    std::copy_n(&kept_.at(value)[token * rows.width], rows.width, rows[token].begin());
}

void RecurrentRunner::replay(const Batch& batch, const Cache& cache) {
  for (const op::Convolve* op : program_.all<op::Convolve>()) {
    restore(op->in, batch.tokens.size());
    run(*op, batch, cache);
  }
  for (const op::Scan* op : program_.all<op::Scan>()) {
    restore(op->gates, batch.tokens.size());
    restore(op->qkv, batch.tokens.size());
    run(*op, batch, cache);
  }
}

void RecurrentRunner::run(const op::Convolve& op, const Batch& batch, const Cache& cache) {
  keep(op.in, batch);
  const int channels = values_[op.out].width;
  const int parts = ceil_div(channels, kChannelsPerTask);
  processor_.pool.for_each(static_cast<int>(batch.sequences.size()) * parts,
                           [&](int task, int thread) {
                             convolve(op, batch.sequences[task / parts],
                                      {channels, parts, task % parts}, cache, of_thread_[thread]);
                           });
}

// The state of these channels is their last inputs, the oldest first.
void RecurrentRunner::convolve(const op::Convolve& op, const Batch::Sequence& sequence,
                               Share channels, const Cache& cache,
                               std::vector<float>& state) const {
  const int kept = program_[op.weight].columns - 1;
  const int width = channels.size();
  const size_t first = first_float_.at(op.out) + size_t(channels.first) * kept;
  state.resize(size_t(width) * kept);
  cache.read_state(sequence, first, state);

  const Matrix in = values_[op.in].from(sequence.first_token, channels.first);
  const Matrix out = values_[op.out].from(sequence.first_token, channels.first);
  const auto input = [&](int token) -> const float* {
    return token >= 0 ? in[token].data() : &state[(token + kept) * width];
  };
  const float* bias = weights_.floats(op.bias);
  std::array<const float*, op::Convolve::kMaxTaps> taps{};
  std::array<const float*, op::Convolve::kMaxTaps> inputs{};
  for (int tap = 0; tap <= kept; ++tap) {
    taps[tap] = weights_.floats(op.weight) + tap * values_[op.out].width + channels.first;
  }
  for (int token = 0; token < sequence.length; ++token) {
    for (int tap = 0; tap <= kept; ++tap) inputs[tap] = input(token - kept + tap);
    processor_.kernels.convolve(std::span(inputs).first(kept + 1), taps.data(),
                                bias != nullptr ? bias + channels.first : nullptr,
                                out[token].first(width));
  }
  for (int i = 0; i < kept; ++i)
    std::copy_n(input(sequence.length - kept + i), width, &state[i * width]);
  cache.write_state(sequence, first, state);
}

void RecurrentRunner::run(const op::Scan& op, const Batch& batch, const Cache& cache) {
  keep(op.gates, batch);
  keep(op.qkv, batch);
  const size_t tokens = batch.tokens.size();
  gates_.resize(tokens * op.heads);
  processor_.for_each_row(static_cast<int>(tokens), op.qkv_width(),
                          [&](int token) { prepare(op, token, tokens); });
  // Head by head, so that each thread gets a share of a long span.
  const auto sequences = static_cast<int>(batch.sequences.size());
  processor_.pool.for_each(sequences * op.heads, [&](int task, int thread) {
    const Batch::Sequence& sequence = batch.sequences[task % sequences];
    const int head = task / sequences;
    const std::span<float> state = aligned(of_thread_[thread], head_floats(op));
    const size_t first = first_float_.at(op.out) + head * state.size();
    cache.read_state(sequence, first, state);
    scan(op, sequence, head,
         std::span(gates_).subspan(head * tokens + sequence.first_token, sequence.length), state);
    cache.write_state(sequence, first, state);
  });
}

void RecurrentRunner::prepare(const op::Scan& op, int token, size_t tokens) {
  const bool delta = op.rule == op::Scan::Rule::delta;
  const std::span<const float> inputs = values_[op.gates][token].last((delta ? 2 : 1) * op.heads);
  const float* rates = weights_.floats(op.log_rate);
  const float* biases = weights_.floats(op.step_bias);
  for (int head = 0; head < op.heads; ++head) {
    const float step = std::clamp(softplus(inputs.last(op.heads)[head] + biases[head]),
                                  op.least_step, op.most_step);
    gates_[head * tokens + token] = {std::exp(-std::exp(rates[head]) * step),
                                     delta ? 1 / (1 + std::exp(-inputs[head])) : step};
  }
  if (!delta) return;
  // A norm with no scale leaves a length of sqrt(size).
  const auto size = static_cast<float>(op.key_dim);
  const RowNorm norm = weights_.norm(Norm{.epsilon = op::Scan::kLengthEpsilon / size});
  for (int head = 0; head < 2 * op.key_heads; ++head) {
    const std::span<float> x = values_[op.qkv][token].subspan(head * op.key_dim, op.key_dim);
    processor_.kernels.normalize(x, norm, x.data());
    processor_.kernels.scale(x, 1 / (head < op.key_heads ? size : std::sqrt(size)), x.data());
  }
}

void RecurrentRunner::scan(const op::Scan& op, const Batch::Sequence& sequence, int head,
                           std::span<const ScanGate> gates, std::span<float> state) const {
  const int panel = processor_.kernels.panel_columns();
  const int key_head = head / (op.heads / op.key_heads);
  for (int token = 0; token < sequence.length; token += kTokensPerTurn) {
    const Matrix qkv = values_[op.qkv].from(sequence.first_token + token);
    for (int column = 0; column < op.value_dim; column += panel) {
      const int first = head * op.value_dim + column;
      processor_.kernels.recur(
          {.state = &state[column * op.key_dim],
           .delta = op.rule == op::Scan::Rule::delta,
           .skip = op.skip ? weights_.floats(op.skip)[head] : 0,
           .gates = gates.subspan(token, std::min(kTokensPerTurn, sequence.length - token)),
           .queries = qkv.columns(key_head * op.key_dim, op.key_dim),
           .keys = qkv.columns((op.key_heads + key_head) * op.key_dim, op.key_dim),
           .values = qkv.columns(2 * op.key_heads * op.key_dim + first,
                                 std::min(panel, op.value_dim - column)),
           .out = values_[op.out].from(sequence.first_token + token, first)});
    }
  }
}

}  // namespace quire::cpu
