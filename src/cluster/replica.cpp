#include "cluster/replica.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "cluster/shared_layout.h"
#include "program/sharding/parts.h"
#include "program/sharding/shard.h"
#include "program/sharding/stages.h"

namespace quire::cluster {
namespace {

// Some pages' worth of copies, which every rank makes for its own part of each.
class CopyTally {
 public:
  CopyTally(int ranks, CopyListener done) : left_(ranks), done_(std::move(done)) {}

  void count(std::optional<std::string> fault) {
    std::unique_lock lock(mutex_);
    if (fault) fault_ = std::move(fault);
    if (--left_ > 0) return;
    lock.unlock();
    done_(fault_);
  }

 private:
  std::mutex mutex_;
  int left_;
  std::optional<std::string> fault_;
  CopyListener done_;
};

class ReplicaExecutable final : public Executable {
 public:
  ReplicaExecutable(std::shared_ptr<Ranks> ranks, const Partition& partition,
                    const Program& program, const CompileOptions& options)
      : ranks_(std::move(ranks)),
        first_drawing_(partition.ranks() - partition.tensor_ranks),
        dtype_(options.dtype),
        mask_words_(mask_words(program.vocab_size())) {
    for (int rank = 0; options.adapters.slots > 0 && rank < partition.ranks(); ++rank)
      shards_.push_back(shard(program, {partition, rank}));
    for (int stage = 0; stage < partition.stages; ++stage) {
      const bool encodes = program.encoder && cut_stage(program, partition.stages, stage).encoder;
      encodes_.insert(encodes_.end(), partition.tensor_ranks, encodes);
    }
  }

  ~ReplicaExecutable() override {
    try {
      if (masks_ == 0) ranks_->ask(order::Release{});
    } catch (const std::exception&) {
      return;  // They are lost, and their memory is free.
    }
  }

  void compile(const CompileOptions& options, const std::function<void()>& interrupt) {
    for (const notice::Answer& answer : ranks_->ask(order::Compile{options}, interrupt)) {
      layouts_.push_back(std::get<Compiled>(answer).layout);
      page_bytes_.push_back(std::get<Compiled>(answer).page_bytes);
    }
    layout_ = cover(layouts_);
  }

  CacheLayout cache_layout() const override { return layout_; }
  size_t page_bytes() const override { return std::ranges::max(page_bytes_); }
  size_t whole_page_bytes() const override { return bytes_before(ranks_->size()); }

  size_t cache_budget(double share) const override {
    const std::vector<notice::Answer> budgets = ranks_->ask(order::Budget{share});
    size_t pages = std::numeric_limits<int>::max();
    for (size_t rank = 0; rank < budgets.size(); ++rank)
      pages = std::min(pages, std::get<size_t>(budgets[rank]) / page_bytes_[rank]);
    return pages * page_bytes();
  }

  void allocate_cache(int pages) override { ranks_->ask(order::Allocate{pages, false}); }
  void allocate_host_pages(int pages) override { ranks_->ask(order::Allocate{pages, true}); }

  void copy_pages(PageCopies copies, CopyListener done) override {
    const auto tally = std::make_shared<CopyTally>(ranks_->size(), std::move(done));
    const size_t pitch = whole_page_bytes();
    for (int rank = 0; rank < ranks_->size(); ++rank) {
      const size_t first = bytes_before(rank);
      const size_t size = page_bytes_[rank];
      order::Copy own{copies.saves, copies.loads, copies.exports, copies.imports};
      for (size_t page = 0; page < copies.imports.size(); ++page)
        append(own.imported, copies.imported.subspan(page * pitch + first, size));
      ranks_->copy(rank, std::move(own),
                   [=, out = copies.exported](const Bytes* exported, const std::string& fault) {
                     if (exported == nullptr) return tally->count(fault);
                     QUIRE_CHECK(exported->size() == out.size() / pitch * size);
                     for (size_t page = 0; page * size < exported->size(); ++page)
                       std::copy_n(&(*exported)[page * size], size, &out[page * pitch + first]);
                     tally->count(std::nullopt);
                   });
    }
  }

  void load_adapter(int slot, const Adapter& adapter) override {
    for (int rank = 0; rank < ranks_->size(); ++rank)
      ranks_->send(rank,
                   encode_order(order::LoadAdapter{slot, part_of(adapter, shards_[rank], dtype_)}));
  }

  void launch(const Step& step) override {
    Order order = step;
    Step& own = std::get<Step>(order);
    Bytes bytes;
    for (int rank = 0; rank < ranks_->size(); ++rank) {
      if (rank == 0 || rank == first_drawing_ || layouts_[rank] != layouts_[rank - 1] ||
          encodes_[rank] != encodes_[rank - 1]) {
        own.encodings = encodes_[rank] ? step.encodings : std::vector<Encoding>();
        own.grants = own_grants(step.grants, layout_, layouts_[rank]);
        own.masks = rank >= first_drawing_ ? step.masks : 0;
        bytes = encode_order(order);
      }
      ranks_->send(rank, bytes);
    }
    masks_ = step.masks;
  }

  void supply_masks(const MaskWriter& write) override {
    order::Masks masks{std::vector<uint32_t>(std::exchange(masks_, 0) * mask_words_)};
    write(masks.words);
    const Bytes bytes = encode_order(std::move(masks));
    for (int rank = first_drawing_; rank < ranks_->size(); ++rank) ranks_->send(rank, bytes);
  }

  // Every rank of the last stage draws for itself, from the same logits. If they ever differed,
  // their caches would part ways, and all that followed would be wrong.
  StepResult collect() override {
    StepResult result = ranks_->take_result(first_drawing_);
    for (int rank = first_drawing_ + 1; rank < ranks_->size(); ++rank) {
      const StepResult other = ranks_->take_result(rank);
      if (std::ranges::equal(result.outputs, other.outputs, {}, &Output::token, &Output::token))
        continue;
      const std::string reason = fmt::format("{} and {} have drawn different tokens",
                                             ranks_->name(first_drawing_), ranks_->name(rank));
      ranks_->fail(reason);
      throw Error("{}", reason);
    }
    return result;
  }

 private:
  // In a whole page.
  size_t bytes_before(int rank) const {
    return std::accumulate(page_bytes_.begin(), page_bytes_.begin() + rank, size_t{0});
  }

  std::shared_ptr<Ranks> ranks_;
  int first_drawing_;
  DType dtype_;
  size_t mask_words_;
  std::vector<Program> shards_;  // Only if there are adapters to divide.
  std::vector<bool> encodes_;    // Only those ranks are sent pixels.
  std::vector<CacheLayout> layouts_;
  std::vector<size_t> page_bytes_;
  CacheLayout layout_;
  int masks_ = 0;  // That the last step waits for.
};

class ReplicaBackend final : public Backend {
 public:
  ReplicaBackend(std::shared_ptr<Ranks> ranks, const Partition& partition, const Digest& model,
                 std::function<void()> interrupt)
      : ranks_(std::move(ranks)), partition_(partition), interrupt_(std::move(interrupt)) {
    const std::vector<notice::Answer> answers = ranks_->ask(order::Describe{}, interrupt_);
    const auto device_of = [&](int rank) { return std::get<Description>(answers[rank]).device; };
    device_ = device_of(0);
    for (int rank = 0; rank < ranks_->size(); ++rank) {
      if (std::get<Description>(answers[rank]).model != model) {
        throw Error("{} has another model, or other flags for it, than the first node",
                    ranks_->name(rank));
      }
      // Within a stage, what each rank computes for itself must come out the same to the last bit.
      const int leader = rank - rank % partition.tensor_ranks;
      const DeviceInfo own = device_of(rank);
      if (own.accelerator != device_.accelerator || own.kind != device_of(leader).kind) {
        const int other = own.accelerator != device_.accelerator ? 0 : leader;
        throw Error("{} has {} and {} has {}, but they must be alike", ranks_->name(rank),
                    own.description, ranks_->name(other), device_of(other).description);
      }
    }
    ranks_->ask(order::Join{}, interrupt_);
  }

  DeviceInfo device() const override { return device_; }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& /*weights*/,
                                      const CompileOptions& options) override {
    auto executable = std::make_unique<ReplicaExecutable>(ranks_, partition_, program, options);
    executable->compile(options, std::exchange(interrupt_, nullptr));
    return executable;
  }

  void watch(const FailureListener& on_failure) override { ranks_->watch(on_failure); }

  // Stages take turns at a token.
  double measure_bandwidth() override {
    double total = 0;
    for (const notice::Answer& answer : ranks_->ask(order::MeasureBandwidth{}))
      total += std::get<double>(answer);
    return total / partition_.stages;
  }

 private:
  std::shared_ptr<Ranks> ranks_;
  Partition partition_;
  std::function<void()> interrupt_;
  DeviceInfo device_;
};

}  // namespace

std::unique_ptr<Backend> join_replica(std::shared_ptr<Ranks> ranks, const Partition& partition,
                                      const Digest& model, std::function<void()> interrupt) {
  return std::make_unique<ReplicaBackend>(std::move(ranks), partition, model, std::move(interrupt));
}

}  // namespace quire::cluster
