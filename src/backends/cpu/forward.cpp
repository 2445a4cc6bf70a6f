#include "backends/cpu/forward.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"

namespace quire::cpu {
namespace {

size_t max_operands(const Program& program, const StepLimits& limits) {
  const auto depth = [&](WeightId weight) -> size_t {
    return round_up(program[weight].columns, kChunk);
  };
  const Overloaded of_one_row{
      [&](const op::Linear& op) { return depth(op.projections[0].weight); },
      [&](const op::HeadLinear& op) { return op.weights.size() * depth(op.weights[0]); },
      [&](const op::Mixture& op) {
        const op::Mixture::Expert& expert = op.experts[0];
        return op.routing.chosen * std::max(depth(expert.up.weight), depth(expert.down.weight));
      },
      [](const auto&) { return size_t{0}; },
  };
  size_t most = 0;
  for (const Op& op : program.ops) {
    most = std::max(most, limits.most_rows(program[output_of(op)]) * std::visit(of_one_row, op));
  }
  return most;
}

}  // namespace

Forward::Forward(Program program, const CompileOptions& options, Processor& processor,
                 std::shared_ptr<Peers> peers)
    : program_(std::move(program)),
      adapter_limits_(options.adapters),
      processor_(processor),
      peers_(std::move(peers)),
      kernels_(processor.kernels),
      weights_(program_, kernels_, adapter_limits_),
      values_(program_, options.limits),
      recurrent_(program_, weights_, values_, processor),
      cache_(program_.caches, kernels_.dtype, options.limits.page_size, recurrent_.state_floats()),
      rotations_(program_.ropes.begin(), program_.ropes.end()),
      linear_(processor, max_operands(program_, options.limits)),
      adapters_(program_, options.limits, adapter_limits_, processor, linear_),
      grouped_(program_, options.limits, weights_, values_, processor, linear_, adapters_),
      attention_(processor),
      features_(program_, options.media, processor) {}

const Matrix& Forward::run(const Batch& batch, const std::function<void()>& after_each_op) {
  experts_used_.clear();
  for (const ValueId id : program_.taken_over) peers_->take_over(rows_of(id, batch), values_[id]);
  run(std::span(program_.ops).first(program_.model_ops()), batch, after_each_op);
  for (const ValueId id : program_.handed_on) peers_->hand_on(rows_of(id, batch), values_[id]);
  return values_[program_.result];
}

const Matrix& Forward::run_drafter(const Batch& batch) {
  run(std::span(program_.ops).subspan(program_.model_ops()), batch, {});
  return values_[program_.drafter->logits];
}

void Forward::run(std::span<const Op> ops, const Batch& batch,
                  const std::function<void()>& after_each_op) {
  for (Rotations& rotations : rotations_) rotations.compute(batch, processor_);
  for (const Op& op : ops) {
    std::visit([&](const auto& specific) { run(specific, batch); }, op);
    if (after_each_op) after_each_op();
  }
}

void Forward::rewind(Batch batch) {
  if (recurrent_.state_floats() == 0) return;
  std::erase_if(batch.sequences, [](const auto& sequence) { return sequence.row->rejected == 0; });
  if (batch.sequences.empty()) return;
  for (Batch::Sequence& sequence : batch.sequences) sequence.length -= sequence.row->rejected;
  batch.tokens.resize(std::exchange(batch.doubtful_tokens, 0));
  recurrent_.replay(batch, cache_);
}

const std::vector<int>& Forward::adapters_of(ValueId value, const Batch& batch) const {
  return program_[value].rows == ValueSpec::Rows::tokens ? batch.token_adapters
                                                         : batch.output_adapters;
}

int Forward::rows_of(ValueId value, const Batch& batch) const {
  return static_cast<int>(adapters_of(value, batch).size());
}

void Forward::run(const op::Embed& op, const Batch& batch) {
  const int table_rows = program_[op.table].rows;
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const Batch::Token& token = batch.tokens[row];
    const auto& tokens = token.row->tokens;
    const auto count_earlier = [&](TokenId one) {
      return static_cast<int>(std::count(&tokens[0], &tokens[token.position], one));
    };
    const int index = row_in_table(op, table_rows, tokens[token.position + op.ahead],
                                   token.position, token.row->second_segment, count_earlier);
    QUIRE_CHECK(index >= 0 && index < table_rows);
    weights_.read_row(op.table, index, out);
    if (op.scale != 1) kernels_.scale(out, op.scale, out.data());
    adapters_.adapt_row(batch.token_adapters[row], op.table, index, out);
  });
}

void Forward::run(const op::Normalize& op, const Batch& batch) {
  const size_t size = values_[op.out].width / op.groups;
  const bool shares_scale =
      !op.norm.scale || std::cmp_equal(program_[*op.norm.scale].columns, size);
  const RowNorm whole = weights_.norm(op.norm);
  const float* bias = weights_.floats(op.norm.bias);
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    thread_local std::vector<float> apart;  // The residual may lie where the result goes.
    apart.resize(out.size());
    const std::span<float> normed = op.residual ? apart : out;
    for (size_t first = 0; first < out.size(); first += size) {
      const std::span<float> part = normed.subspan(first, size);
      const std::span<float> in = values_[op.in][row].subspan(first, size);
      const size_t column = shares_scale ? 0 : first;
      if (op.norm.centres) kernels_.centre(in, part.data());
      kernels_.normalize(op.norm.centres ? part : in,
                         {whole.scale + column, whole.epsilon, whole.offset}, part.data());
      if (bias != nullptr) kernels_.blend(part, 1, bias + column, 1, part.data());
    }
    if (op.residual) kernels_.blend(normed, 1, values_[*op.residual][row].data(), 1, out.data());
  });
}

void Forward::run(const op::Add& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    kernels_.blend(values_[op.left][row], 1, values_[op.right][row].data(), 1, out.data());
  });
}

void Forward::run(const op::Activate& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    std::span<float> in = values_[op.in][row];
    if (in.size() < out.size()) {
      std::ranges::fill(out, in.front());
      in = out;
    }
    kernels_.activate(in, op.activation, op.value ? values_[*op.value][row].data() : nullptr,
                      out.data());
  });
}

void Forward::run(const op::Slice& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    std::copy_n(&values_[op.in][row][op.first], out.size(), out.begin());
  });
}

void Forward::run(const op::Join& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    std::ranges::copy(values_[op.right][row],
                      std::ranges::copy(values_[op.left][row], out.begin()).out);
  });
}

void Forward::run(const op::SelectOutputs& op, const Batch& batch) {
  const Matrix& in = values_[op.in];
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const Batch::Output& output = batch.outputs[row];
    const int first = op.pool == Pool::last ? output.token : output.token + 1 - output.pooled;
    std::ranges::copy(in[first], out.begin());
    if (op.pool != Pool::mean) return;
    for (int token = first + 1; token <= output.token; ++token) {
      kernels_.blend(out, 1, in[token].data(), 1, out.data());
    }
    kernels_.scale(out, 1 / static_cast<float>(output.pooled), out.data());
  });
}

void Forward::run(const op::Reduce& op, const Batch& batch) {
  if (const int rows = rows_of(op.out, batch); rows > 0) {
    peers_->reduce(processor_, rows, values_[op.in], op.residual ? values_[*op.residual] : Matrix{},
                   values_[op.out]);
  }
}

void Forward::run(const op::Gather& op, const Batch& batch) {
  if (const int rows = rows_of(op.out, batch); rows > 0)
    peers_->gather(processor_, rows, op, values_[op.in], values_[op.out]);
}

void Forward::run(const op::Linear& op, const Batch& batch) {
  const LinearJob job{.rows = rows_of(op.out, batch),
                      .in = values_[op.in],
                      .norm = weights_.norm(op.norm),
                      .weights = &weights_.matrix(op.projections[0].weight),
                      .activation = op.activation,
                      .residual = op.residual ? values_[*op.residual] : Matrix{},
                      .out = values_[op.out]};
  adapters_.run(
      std::array{AdaptedJob{job, op.projections, op.gated, adapters_of(op.out, batch).data()}});
}

void Forward::run(const op::HeadLinear& op, const Batch& batch) {
  grouped_.run(op, rows_of(op.out, batch));
}

void Forward::run(const op::Mixture& op, const Batch& batch) {
  experts_used_.push_back(grouped_.run(op, adapters_of(op.out, batch)));
}

void Forward::run(const op::Attention& op, const Batch& batch) {
  attention_.run(
      {.qkv = values_[op.qkv],
       .heads = op.heads,
       .cache = &cache_,
       .layer = op.cache,
       .spec = program_[op.cache],
       .query_norm = weights_.norm(op.query_norm),
       .key_norm = weights_.norm(op.key_norm),
       .rotations = op.rope ? &rotations_[raw(*op.rope)] : nullptr,
       .scale = op.scale,
       .out = values_[op.out],
       .latent = op.latent ? values_[*op.latent] : Matrix{},
       .stores = op.stores,
       .value_norm =
           op.value_epsilon > 0 ? weights_.norm(Norm{.epsilon = op.value_epsilon}) : RowNorm{},
       .cap = op.cap,
       .sinks = weights_.floats(op.sinks),
       .causal = op.causal,
       .in_windows = op.in_windows},
      batch);
}

}  // namespace quire::cpu
