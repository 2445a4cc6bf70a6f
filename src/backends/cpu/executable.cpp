#include "backends/cpu/executable.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <utility>

#include "backends/cpu/attention.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/sampler.h"
#include "backends/cpu/values.h"
#include "base/error.h"
#include "base/machine.h"

namespace quire::cpu {
namespace {

double gibibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

size_t less_or_zero(size_t bytes, size_t taken) { return bytes - std::min(bytes, taken); }

int max_depth(const Program& program) {
  int depth = 0;
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<op::Linear>(&op)) {
      depth = std::max(depth, program[linear->in].width);
    }
  }
  return depth;
}

// The host is the device, so there is nothing to overlap: a step runs when it is collected.
class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, const StepLimits& limits, std::unique_ptr<Processor> processor)
      : program_(std::move(program)),
        processor_(std::move(processor)),
        cache_(program_.caches, processor_->kernels.dtype, limits.page_size),
        weights_(program_, processor_->kernels),
        values_(program_, limits),
        rows_(limits),
        rotations_(program_.ropes.begin(), program_.ropes.end()),
        linear_(*processor_, std::max(limits.tokens, limits.outputs), max_depth(program_)),
        attention_(*processor_),
        samplers_(processor_->pool.size(), Sampler(processor_->kernels)) {}

  void load(const WeightSource& source) {
    const size_t available = host_memory().available;
    if (weights_.bytes() > available) {
      throw Error(
          "the model's weights need {:.1f} GiB of memory in {}, and {:.1f} GiB is available",
          gibibytes(weights_.bytes()), name_of(processor_->kernels.dtype), gibibytes(available));
    }
    weights_.load(source, processor_->pool);
  }

  size_t page_bytes() const override { return cache_.page_bytes(); }

  size_t cache_budget(double share) const override {
    const HostMemory memory = host_memory();
    const auto allowed = static_cast<size_t>(share * static_cast<double>(memory.total));
    // The weights are resident by now, and the buffers are not yet. A share of what is available is
    // left for requests and for the rest of the machine.
    const size_t left = std::min(less_or_zero(allowed, weights_.bytes()), memory.available / 8 * 7);
    return less_or_zero(left, values_.bytes() + linear_.bytes());
  }

  void allocate_cache(int pages) override { cache_.allocate(pages); }

  void launch(const Step& step) override {
    QUIRE_CHECK(steps_.size() < kMaxStepsInFlight);
    steps_.push_back(step);
  }

  void supply_masks(const MaskWriter& write) override {
    QUIRE_CHECK(steps_.size() == 1 && !finished_);
    finished_ = run_oldest(write);
  }

  StepResult collect() override {
    return finished_ ? *std::exchange(finished_, std::nullopt) : run_oldest({});
  }

  std::vector<double> time_ops(const Step& step) override {
    QUIRE_CHECK(steps_.empty() && step.masks == 0);
    launch(step);
    std::vector<double> seconds;
    auto last = std::chrono::steady_clock::now();
    const auto stamp = [&] {
      const auto now = std::chrono::steady_clock::now();
      seconds.push_back(std::chrono::duration<double>(now - std::exchange(last, now)).count());
    };
    run_oldest({}, stamp);
    stamp();
    return seconds;
  }

 private:
  StepResult run_oldest(const MaskWriter& write_masks,
                        const std::function<void()>& after_each_op = {}) {
    QUIRE_CHECK(!steps_.empty());
    const Step step = std::move(steps_.front());
    steps_.pop_front();

    const Pin pin = processor_->pool.pin_caller();
    const Batch batch = rows_.begin(step);
    for (Rotations& rotations : rotations_) rotations.compute(batch, *processor_);
    for (const Op& op : program_.ops) {
      std::visit([&](const auto& specific) { run(specific, batch); }, op);
      if (after_each_op) after_each_op();
    }
    masks_.resize(static_cast<size_t>(step.masks) * mask_words(program_.vocab_size()));
    if (step.masks > 0) write_masks(masks_);
    return sample(batch);
  }

  int rows_of(ValueId value, const Batch& batch) const {
    const bool per_token = program_[value].rows == ValueSpec::Rows::tokens;
    return static_cast<int>(per_token ? batch.tokens.size() : batch.outputs.size());
  }

  // Calls `fill(row, out)` for each row of a value.
  template <typename Fill>
  void fill_rows(ValueId value, const Batch& batch, const Fill& fill) {
    const Matrix& out = values_[value];
    processor_->for_each_row(rows_of(value, batch), out.width,
                             [&](int row) { fill(row, out[row]); });
  }

  void run(const op::Embed& op, const Batch& batch) {
    const PackedMatrix& table = weights_.matrix(op);
    fill_rows(op.out, batch, [&](int row, std::span<float> out) {
      const int token = raw(batch.tokens[row].row->tokens[batch.tokens[row].position]);
      QUIRE_CHECK(token >= 0 && token < program_[op.table].rows);
      table.read_column(token, out);
    });
  }

  void run(const op::RmsNorm& op, const Batch& batch) {
    const RowNorm norm = weights_.norm(op.norm);
    fill_rows(op.out, batch, [&](int row, std::span<float> out) {
      processor_->kernels.normalize(values_[op.in][row], norm, out.data());
    });
  }

  void run(const op::Add& op, const Batch& batch) {
    fill_rows(op.out, batch, [&](int row, std::span<float> out) {
      processor_->kernels.blend(values_[op.left][row], 1, values_[op.right][row].data(), 1,
                                out.data());
    });
  }

  void run(const op::SelectOutputs& op, const Batch& batch) {
    fill_rows(op.out, batch, [&](int row, std::span<float> out) {
      std::ranges::copy(values_[op.in][batch.outputs[row].token], out.begin());
    });
  }

  void run(const op::Linear& op, const Batch& batch) {
    linear_.run({.in = values_[op.in],
                 .norm = weights_.norm(op.norm),
                 .weights = &weights_.matrix(op),
                 .bias = weights_.bias(op),
                 .residual = op.residual ? values_[*op.residual] : Matrix{},
                 .out = values_[op.out]},
                rows_of(op.out, batch));
  }

  void run(const op::Attention& op, const Batch& batch) {
    attention_.run({.qkv = values_[op.qkv],
                    .heads = op.heads,
                    .cache = &cache_,
                    .layer = op.cache,
                    .spec = program_[op.cache],
                    .query_norm = weights_.norm(op.query_norm),
                    .key_norm = weights_.norm(op.key_norm),
                    .rotations = op.rope ? &rotations_[raw(*op.rope)] : nullptr,
                    .scale = op.scale,
                    .out = values_[op.out]},
                   batch);
  }

  StepResult sample(const Batch& batch) {
    std::vector<Sampler::Result> samples(batch.outputs.size());
    processor_->pool.for_each(static_cast<int>(samples.size()), [&](int row, int thread) {
      samples[row] =
          samplers_[thread].sample(values_[program_.logits][row], batch.outputs[row], masks_);
    });

    StepResult result;
    for (auto& [output, alternatives] : samples) {
      output.alternatives = {static_cast<int32_t>(result.alternatives.size()),
                             static_cast<int32_t>(alternatives.size())};
      result.outputs.push_back(output);
      result.alternatives.insert(result.alternatives.end(), alternatives.begin(),
                                 alternatives.end());
    }
    return result;
  }

  const Program program_;
  std::unique_ptr<Processor> processor_;
  Cache cache_;
  Weights weights_;
  Values values_;
  Rows rows_;
  std::vector<Rotations> rotations_;
  LinearRunner linear_;
  AttentionRunner attention_;
  std::vector<Sampler> samplers_;  // For each thread.
  std::deque<Step> steps_;
  std::vector<uint32_t> masks_;
  std::optional<StepResult> finished_;  // A step with masks runs when they are supplied.
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Program& program, const WeightSource& source,
                                            const StepLimits& limits,
                                            std::unique_ptr<Processor> processor) {
  auto executable = std::make_unique<CpuExecutable>(program, limits, std::move(processor));
  executable->load(source);
  return executable;
}

}  // namespace quire::cpu
