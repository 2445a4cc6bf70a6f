#include "backends/cuda/executable.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/encoder.h"
#include "backends/cuda/graphs.h"
#include "backends/cuda/kernels/drafts.h"
#include "backends/cuda/kernels/probe.h"
#include "backends/cuda/kernels/sampler.h"
#include "backends/cuda/page_copier.h"
#include "backends/cuda/proposer.h"
#include "backends/cuda/support.h"
#include "base/error.h"
#include "base/log.h"

namespace quire::cuda {
namespace {

// For the graphs, the copying of pages, and the kernels that are loaded on first use.
constexpr size_t kLateBytes = 576 << 20;

SamplerArgs allocate_sampler(const float* logits, int vocab_size, int blocks, Arena& arena) {
  const size_t size = static_cast<size_t>(blocks) * pitch_of(vocab_size);
  return {logits, vocab_size, arena.allocate<float>(size, "sampling"),
          arena.allocate<uint32_t>(size, "sampling"), blocks};
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Gpu& gpu, const Program& program, const WeightSource& weights,
                 const CompileOptions& options, const Peers& peers)
      : options_(options),
        free_before_(memory_status().free),
        stream_(make_stream()),
        queue_{stream_.get(), options.dtype, gpu},
        forward_(program, weights, options, queue_, peers),
        vector_size_(program.pools ? program[program.result].width : 0),
        sampler_(program.pools || !program.has_result()
                     ? SamplerArgs{}
                     : allocate_sampler(forward_.logits(), program.vocab_size(),
                                        std::min(options.limits.outputs, gpu.multiprocessors),
                                        arena_)),
        proposer_(make_proposer(queue_, forward_, options)),
        samplings_(options.limits.rows) {
    if (program.encoder) encoder_.emplace(*program.encoder, weights, options, queue_);
  }

  ~CudaExecutable() override { cudaStreamSynchronize(stream_.get()); }

  CacheLayout cache_layout() const override { return forward_.cache().layout(); }
  size_t page_bytes() const override { return forward_.cache().page_bytes(); }

  size_t cache_budget(double share) const override {
    const MemoryStatus memory = memory_status();
    const auto allowed = static_cast<size_t>(share * static_cast<double>(memory.total));
    if (allowed > free_before_) {
      log::warning("Using the {} of GPU memory that was free, which is less than the {} allowed",
                   gibibytes(free_before_), gibibytes(allowed));
    }
    const size_t kept_free = free_before_ - std::min(allowed, free_before_) + kLateBytes;
    return memory.free - std::min(memory.free, kept_free);
  }

  void allocate_cache(int pages) override {
    require_memory(pages * page_bytes() + kLateBytes / 2,
                   "the cache (--kv-cache-memory-bytes sets its size) and the graphs");
    forward_.allocate_cache(pages);
    if (!options_.graphs) return;
    for (const Shape& shape : decoding_shapes(options_.limits, forward_.division()))
      graphs_.record(shape);
    if (proposer_) {
      for (const Shape& shape : decoding_shapes(options_.limits, forward_.division(), true))
        graphs_.record(shape);
      proposer_->record_graphs();
    }
    check(cudaStreamSynchronize(stream_.get()), "uploading graphs");
  }

  void allocate_host_pages(int pages) override { copier().allocate_host_pages(pages); }

  void copy_pages(PageCopies copies, CopyListener done) override {
    copier().copy(std::move(copies), std::move(done));
  }

  void load_adapter(int slot, const Adapter& adapter) override {
    forward_.load_adapter(slot, adapter);
  }

  void launch(const Step& step) override {
    Batch batch = plan(step);
    if (encoder_ && !step.encodings.empty())
      encoder_->launch(step.encodings, forward_.features(), launched_ % kMaxStepsInFlight);
    if (options_.graphs) batch.pad_for_graph(options_.limits, forward_.division());
    Staging& staging = begin(step, std::move(batch));
    const Shape shape = staging.batch().shape();
    const int tokens = count_tokens(step.spans);
    forward_.take_over(tokens, shape);
    staging.batch().has_graph ? graphs_.launch(shape) : run(shape);
    forward_.hand_on(tokens);
    if (step.masks == 0) finish(staging);
  }

  void supply_masks(const MaskWriter& write) override {
    QUIRE_CHECK(launched_ == collected_ + 1);
    Staging& staging = stagings_[collected_ % kMaxStepsInFlight];
    write(staging.masks());
    sample(queue_.serial(), sampler_, forward_.state(), staging.batch().outputs, Tasks::masked);
    finish(staging);
  }

  StepResult collect() override {
    QUIRE_CHECK(collected_ < launched_);
    Staging& staging = stagings_[collected_++ % kMaxStepsInFlight];
    staging.await_end();
    return forward_.program().has_result() ? staging.result() : StepResult{};
  }

  bool can_collect() const override {
    return stagings_[collected_ % kMaxStepsInFlight].has_ended();
  }

  // Stamps keep the kernels overlapped, which events between them would not.
  std::vector<double> time_ops(const Step& step) override {
    QUIRE_CHECK(launched_ == collected_ && step.masks == 0);
    Batch batch = plan(step);
    const Shape shape = batch.shape();
    std::vector<uint64_t> stamps(forward_.op_count() + 2);
    Arena arena;
    auto* first = arena.allocate<uint64_t>(stamps.size(), "timing ops");
    const Graph graph = record_graph(stream_.get(), [&] {
      uint64_t* next = first;
      const auto stamp = [&] { stamp_time(queue_, next++); };
      stamp();
      run(shape, stamp);
      stamp();
    });
    Staging& staging = begin(step, std::move(batch));
    check(cudaGraphLaunch(graph.get(), stream_.get()), "timing ops");
    finish(staging);
    collect();
    check(cudaMemcpy(stamps.data(), first, std::span(stamps).size_bytes(), cudaMemcpyDeviceToHost),
          "timing ops");
    std::vector<double> seconds;
    for (size_t i = 1; i < stamps.size(); ++i)
      seconds.push_back(1e-9 * static_cast<double>(stamps[i] - stamps[i - 1]));
    return seconds;
  }

  std::vector<int> experts_used() const override { return forward_.experts_used(); }

 private:
  PageCopier& copier() {
    return copier_ ? *copier_ : copier_.emplace(queue_, forward_.cache().memory());
  }

  Batch plan(const Step& step) {
    QUIRE_CHECK(!step.spans.empty() && launched_ - collected_ < kMaxStepsInFlight);
    for (const RowSetup& setup : step.setups) samplings_.at(raw(setup.row)) = setup.sampling;
    Batch batch = plan_batch(step, samplings_, forward_.division());
    const Shape shape = batch.shape();
    QUIRE_CHECK(shape.tokens <= options_.limits.tokens && shape.outputs <= options_.limits.outputs);
    return batch;
  }

  Staging& begin(const Step& step, Batch batch) {
    Staging& staging = stagings_[launched_++ % kMaxStepsInFlight];
    std::vector<Batch> passes = proposer_ ? proposer_->plan(step, batch) : std::vector<Batch>();
    staging.put(step, std::move(batch), std::move(passes), mask_words(sampler_.vocab_size),
                vector_size_);
    begin_step(queue_, staging.staged(), forward_.state());
    if (staging.batch().follows)
      settle_positions(queue_, staging.staged(), forward_.state(), false);
    return staging;
  }

  // After the step's last draw.
  void finish(Staging& staging) {
    const Batch& batch = staging.batch();
    if (!batch.rounds.empty()) {
      accept_drafts(queue_, forward_.state(), static_cast<int>(batch.rounds.size()),
                    forward_.division().lists_spans);
    }
    if (batch.has_drafts) forward_.rewind(batch.shape());
    if (proposer_) proposer_->launch(staging);
    staging.mark_end(stream_.get());
  }

  void run(const Shape& shape, const std::function<void()>& after_each_op = {}) {
    forward_.run(shape, after_each_op);
    if (shape.outputs == 0 || !forward_.program().has_result()) return;
    if (vector_size_ > 0) return forward_.send_result(shape.outputs);
    sample(queue_, sampler_, forward_.state(), shape.outputs, Tasks::unmasked);
  }

  CompileOptions options_;
  size_t free_before_;
  Stream stream_;
  Queue queue_;
  Arena arena_;
  Forward forward_;
  std::optional<Encoder> encoder_;
  int vector_size_;  // 0 unless the program pools.
  SamplerArgs sampler_;
  std::unique_ptr<Proposer> proposer_;
  std::vector<Sampling> samplings_;  // By row, to size the results.
  Graphs graphs_{stream_.get(), [this](const Shape& shape) { run(shape); }};
  std::array<Staging, kMaxStepsInFlight> stagings_;
  uint64_t launched_ = 0;
  uint64_t collected_ = 0;
  std::optional<PageCopier> copier_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Gpu& gpu, const Program& program,
                                            const WeightSource& weights,
                                            const CompileOptions& options, const Peers& peers) {
  refuse_unsupported(gpu, program, options);
  return std::make_unique<CudaExecutable>(gpu, program, weights, options, peers);
}

}  // namespace quire::cuda
