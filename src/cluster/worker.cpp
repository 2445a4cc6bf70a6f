#include "cluster/worker.h"

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "base/error.h"
#include "program/sharding/parts.h"
#include "program/sharding/shard.h"

namespace quire::cluster {
namespace {

using notice::Answer;

class Worker {
 public:
  Worker(const RankWork& work, FrontLink& front) : work_(work), front_(front) {}

  // While a device runs a step, the next is launched as soon as it comes.
  [[noreturn]] void run() {
    for (;;) {
      if (in_flight_ == kMaxStepsInFlight || (in_flight_ > 0 && executable_->can_collect())) {
        collect();
      } else if (in_flight_ == 0 || front_.has_order()) {
        Order order = front_.take_order();
        std::visit([this](auto& any) { obey(any); }, order);
      } else {
        std::this_thread::yield();
      }
    }
  }

 private:
  void collect() {
    StepResult result = executable_->collect();
    --in_flight_;
    if (!work_.placement.is_last_stage()) return;
    if (work_.placement.tensor_rank() > 0) result = {.outputs = std::move(result.outputs)};
    front_.send(std::move(result));
  }

  void obey(const Step& step) {
    executable_->launch(step);
    ++in_flight_;
    if (step.masks == 0) return;
    while (in_flight_ > 1) collect();
    executable_->supply_masks([this](std::span<uint32_t> masks) {
      const std::vector<uint32_t> words = std::get<order::Masks>(front_.take_order()).words;
      QUIRE_CHECK(words.size() == masks.size());
      std::ranges::copy(words, masks.begin());
    });
  }

  static void obey(const order::Masks& /*masks*/) { throw Error("masks came with no step"); }
  static void obey(const Entry& /*entry*/) {}

  void obey(const order::LoadAdapter& load) { executable_->load_adapter(load.slot, load.adapter); }

  void obey(order::Copy& copy) {
    const auto imported = std::make_shared<Bytes>(std::move(copy.imported));
    const auto exported = std::make_shared<Bytes>(copy.exports.size() * executable_->page_bytes());
    executable_->copy_pages(
        {copy.saves, copy.loads, copy.exports, copy.imports, *exported, *imported},
        [&front = front_, imported, exported](const std::optional<std::string>& fault) {
          if (fault) front.fail(*fault);
          front.send(notice::Copied{std::move(*exported)});
        });
  }

  // The others wait for this one, so a fault must end them all.
  void obey(order::Join /*join*/) {
    work_.backend.join(work_.placement, front_);
    front_.send(Answer{});
  }

  template <typename Question>
  void obey(const Question& question) {
    while (in_flight_ > 0) collect();
    Answer given;
    try {
      given = answer(question);
    } catch (const Error& fault) {
      given = notice::Refusal{fault.what()};
    }
    front_.send(std::move(given));
  }

  Answer answer(order::Describe /*describe*/) const {
    DeviceInfo own = work_.backend.device();
    own.memory_bytes /= work_.sharers;
    own.free_bytes /= work_.sharers;
    return Description{own, work_.model};
  }

  Answer answer(const order::Compile& compile) {
    const Program own = shard(work_.whole, work_.placement);
    CompileOptions options = compile.options;
    options.adapters = part_of(options.adapters, own);
    executable_ = work_.backend.compile(own, PartSource(work_.whole, work_.weights), options);
    return Compiled{executable_->cache_layout(), executable_->page_bytes()};
  }

  Answer answer(order::Budget budget) const {
    return executable_->cache_budget(budget.share) / work_.sharers;
  }

  Answer answer(order::Allocate allocate) {
    allocate.on_host ? executable_->allocate_host_pages(allocate.pages)
                     : executable_->allocate_cache(allocate.pages);
    return {};
  }

  Answer answer(order::MeasureBandwidth /*measure*/) const {
    return work_.backend.measure_bandwidth();
  }

  Answer answer(order::Release /*release*/) {
    executable_.reset();
    return {};
  }

  const RankWork& work_;
  FrontLink& front_;
  std::unique_ptr<Executable> executable_;
  int in_flight_ = 0;
};

}  // namespace

void work(const RankWork& work, FrontLink& front) {
  Worker worker(work, front);
  try {
    worker.run();
  } catch (const std::exception& fault) {
    front.fail(fault.what());  // To destroy the executable might wait for a rank that is lost.
  }
}

}  // namespace quire::cluster
