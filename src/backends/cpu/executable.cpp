#include "backends/cpu/executable.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <utility>

#include "backends/cpu/encoder.h"
#include "backends/cpu/proposer.h"
#include "backends/cpu/sampler.h"
#include "base/error.h"
#include "base/machine.h"

namespace quire::cpu {
namespace {

double gibibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

size_t less_or_zero(size_t bytes, size_t taken) { return bytes - std::min(bytes, taken); }

// The host is the device, so there is nothing to overlap: a step runs when it is collected.
class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, const CompileOptions& options,
                std::unique_ptr<Processor> processor, std::shared_ptr<Peers> peers)
      : processor_(std::move(processor)),
        forward_(std::move(program), options, *processor_, std::move(peers)),
        rows_(options.limits, forward_.cache().layout()),
        samplers_(processor_->pool.size(), Sampler(processor_->kernels)) {
    if (const auto& encoder = forward_.program().encoder)
      encoder_.emplace(*encoder, options.media, *processor_);
    if (options.speculation.lookup) {
      proposer_ = make_lookup_proposer(*options.speculation.lookup, rows_, processor_->pool);
    } else if (forward_.program().drafter) {
      proposer_ = make_network_proposer(forward_, rows_, *processor_);
    }
  }

  void load(const WeightSource& source) {
    const size_t available = host_memory().available;
    if (weight_bytes() > available) {
      throw Error(
          "the model's weights need {:.1f} GiB of memory in {}, and {:.1f} GiB is available",
          gibibytes(weight_bytes()), name_of(processor_->kernels.dtype), gibibytes(available));
    }
    forward_.weights().load(source, processor_->pool);
    if (encoder_) encoder_->weights().load(source, processor_->pool);
  }

  CacheLayout cache_layout() const override { return forward_.cache().layout(); }
  size_t page_bytes() const override { return forward_.cache().page_bytes(); }

  size_t cache_budget(double share) const override {
    const HostMemory memory = host_memory();
    const auto allowed = static_cast<size_t>(share * static_cast<double>(memory.total));
    // The weights are resident by now, and the buffers are not yet. A share of what is available is
    // left for requests and for the rest of the machine.
    const size_t left = std::min(less_or_zero(allowed, weight_bytes()), memory.available / 8 * 7);
    return less_or_zero(left, forward_.buffer_bytes() + (encoder_ ? encoder_->buffer_bytes() : 0));
  }

  void allocate_cache(int pages) override { forward_.cache().allocate(pages); }

  void allocate_host_pages(int pages) override {
    if (const size_t available = host_memory().available; pages * page_bytes() > available) {
      throw Error("--kv-offloading-size needs {:.1f} GiB of memory, and {:.1f} GiB is available",
                  gibibytes(pages * page_bytes()), gibibytes(available));
    }
    forward_.cache().allocate_host_pages(pages);
  }

  void copy_pages(PageCopies copies, CopyListener done) override {
    while (!steps_.empty()) finished_.push_back(run_oldest({}));
    forward_.cache().copy(copies, processor_->pool);
    done(std::nullopt);
  }

  void load_adapter(int slot, const Adapter& adapter) override {
    forward_.adapters().load(slot, adapter);
  }

  void launch(const Step& step) override {
    QUIRE_CHECK(steps_.size() < kMaxStepsInFlight);
    steps_.push_back(step);
  }

  void supply_masks(const MaskWriter& write) override {
    QUIRE_CHECK(steps_.size() == 1 && finished_.empty());
    finished_.push_back(run_oldest(write));
  }

  StepResult collect() override {
    if (finished_.empty()) return run_oldest({});
    StepResult result = std::move(finished_.front());
    finished_.pop_front();
    return result;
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

  std::vector<int> experts_used() const override { return forward_.experts_used(); }

 private:
  size_t weight_bytes() const {
    return forward_.weights().bytes() + (encoder_ ? encoder_->weights().bytes() : 0);
  }

  StepResult run_oldest(const MaskWriter& write_masks,
                        const std::function<void()>& after_each_op = {}) {
    QUIRE_CHECK(!steps_.empty());
    const Step step = std::move(steps_.front());
    steps_.pop_front();

    const Pin pin = processor_->pool.pin_caller();
    if (encoder_ && !step.encodings.empty()) encoder_->run(step.encodings, forward_.features());
    const std::vector<Span> spans = rows_.begin(step);
    Batch batch = rows_.lay_out(spans, step);
    const Matrix& logits = forward_.run(batch, after_each_op);
    if (!forward_.program().has_result()) return {};
    if (forward_.program().pools) return vectors(logits, batch);
    masks_.resize(static_cast<size_t>(step.masks) * mask_words(logits.width));
    if (step.masks > 0) write_masks(masks_);
    StepResult result = verify(step, spans, sample(logits, batch));
    if (!proposer_) return result;
    forward_.rewind(std::move(batch));
    propose(step, spans, result);
    return result;
  }

  static StepResult vectors(const Matrix& rows, const Batch& batch) {
    StepResult result;
    for (size_t row = 0; row < batch.outputs.size(); ++row) {
      result.vectors.insert(result.vectors.end(), rows[row].begin(), rows[row].end());
    }
    return result;
  }

  std::vector<Sampler::Result> sample(const Matrix& logits, const Batch& batch) {
    std::vector<Sampler::Result> samples(batch.outputs.size());
    processor_->pool.for_each(static_cast<int>(samples.size()), [&](int row, int thread) {
      samples[row] = samplers_[thread].sample(logits[row], batch.outputs[row], masks_);
    });
    return samples;
  }

  // Gives the row its tokens.
  Round accept(const Span& span, std::span<const Sampler::Result> draws) {
    Row& row = rows_.at(span.row);
    row.rejected = row.proposed = 0;
    if (draws.empty()) return {};
    Round round{.verified = span.ahead.drafts};
    row.last = span.end() - round.verified;
    for (; round.accepted < round.verified; ++round.accepted, ++row.last) {
      if (row.tokens[row.last] != draws[round.accepted].output.token) break;
    }
    row.tokens[row.last] = draws[round.accepted].output.token;
    row.rejected = round.verified - round.accepted;
    return round;
  }

  // `spans` are the step's as they were run. The result has the outputs that were planned.
  StepResult verify(const Step& step, std::span<const Span> spans,
                    std::span<const Sampler::Result> samples) {
    StepResult result;
    for (size_t i = 0; i < spans.size(); ++i) {
      const std::span own = samples.first(spans[i].outputs);
      samples = samples.subspan(own.size());
      result.rounds.push_back(accept(spans[i], own.last(spans[i].draw_count())));
      for (const auto& [output, alternatives] : own) {
        result.outputs.emplace_back(output).alternatives =
            append(result.alternatives, alternatives);
      }
      result.outputs.resize(result.outputs.size() + step.spans[i].outputs - own.size());
    }
    return result;
  }

  void propose(const Step& step, std::span<const Span> spans, StepResult& result) {
    proposer_->remember(step.answers);
    proposer_->propose(spans);
    for (size_t i = 0; i < spans.size(); ++i) {
      const Row& row = rows_.at(spans[i].row);
      result.rounds[i].proposal =
          append(result.proposals, row.tokens.subspan(row.last + 1, row.proposed));
    }
  }

  std::unique_ptr<Processor> processor_;
  Forward forward_;
  std::optional<Encoder> encoder_;
  Rows rows_;
  std::vector<Sampler> samplers_;  // For each thread.
  std::unique_ptr<Proposer> proposer_;
  std::deque<Step> steps_;
  std::vector<uint32_t> masks_;
  std::deque<StepResult> finished_;  // Steps run sooner for their masks, or before a copy.
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Program& program, const WeightSource& source,
                                            const CompileOptions& options,
                                            std::unique_ptr<Processor> processor,
                                            std::shared_ptr<Peers> peers) {
  auto executable =
      std::make_unique<CpuExecutable>(program, options, std::move(processor), std::move(peers));
  executable->load(source);
  return executable;
}

}  // namespace quire::cpu
