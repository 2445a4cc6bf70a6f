#include "backends/cuda/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace quire::cuda {
namespace {

// Growing waits for the device, so this is enough for all but rare steps.
constexpr size_t kUsualBytes = 4 << 20;
constexpr size_t kMaxKeptBytes = 128 << 20;

// Hands out memory until it runs out, and then goes on counting how much would have been needed.
class Cursor {
 public:
  explicit Cursor(std::span<std::byte> memory) : memory_(memory) {}

  template <typename T>
  T* reserve(size_t count) {
    const size_t offset = std::exchange(used_, round_up(used_ + count * sizeof(T), 128));
    return used_ <= memory_.size() ? reinterpret_cast<T*>(memory_.data() + offset) : nullptr;
  }

  template <typename T>
  std::span<const T> copy(const std::vector<T>& records) {
    T* to = reserve<T>(records.size());
    if (to == nullptr) return {};
    std::ranges::copy(records, to);
    return {to, records.size()};
  }

  size_t used() const { return used_; }

 private:
  std::span<std::byte> memory_;
  size_t used_ = 0;
};

StagedStep stage(const Batch& batch, const Mailbox& mailbox, Cursor& cursor) {
  return {.setups = cursor.copy(batch.setups),
          .grants = cursor.copy(batch.grants),
          .places = cursor.copy(batch.places),
          .spans = cursor.copy(batch.spans),
          .parts = cursor.copy(batch.parts),
          .tiles = cursor.copy(batch.tiles),
          .tasks = cursor.copy(batch.tasks),
          .rounds = cursor.copy(batch.rounds),
          .token_tiles = cursor.copy(batch.token_tiles),
          .output_tiles = cursor.copy(batch.output_tiles),
          .mailbox = mailbox,
          .marks = cursor.copy(batch.marks),
          .other_parts = cursor.copy(batch.other_parts),
          .other_tiles = cursor.copy(batch.other_tiles)};
}

}  // namespace

Staging::Staging()
    : capacity_(kUsualBytes), memory_(allocate_pinned(capacity_)), ended_(make_event()) {}

size_t Staging::lay_out(const Step& step) {
  Cursor cursor({memory_.get(), capacity_});
  const Mailbox mailbox{.biases = cursor.copy(step.biases).data(),
                        .masks = cursor.reserve<uint32_t>(mask_size_),
                        .verdicts = cursor.reserve<Verdict>(batch_.outputs),
                        .candidates = cursor.reserve<Candidate>(batch_.candidates),
                        .vectors = cursor.reserve<float>(vector_floats_),
                        .rounds = cursor.reserve<Round>(batch_.rounds.size()),
                        .proposals = cursor.reserve<TokenId>(batch_.proposals)};
  staged_ = stage(batch_, mailbox, cursor);
  staged_.tokens = cursor.copy(step.tokens);
  staged_.relays = cursor.copy(step.relays);
  answers_ = cursor.copy(step.answers);
  staged_passes_.clear();
  for (const Batch& pass : passes_) staged_passes_.push_back(stage(pass, mailbox, cursor));
  return cursor.used();
}

void Staging::put(const Step& step, Batch batch, std::vector<Batch> passes, int mask_words,
                  int vector_size) {
  vector_floats_ = static_cast<size_t>(batch.outputs) * vector_size;
  mask_size_ = static_cast<size_t>(step.masks) * mask_words;
  batch_ = std::move(batch);
  passes_ = std::move(passes);
  const size_t needed = std::max(lay_out(step), kUsualBytes);
  if (needed > capacity_ || (needed == kUsualBytes && capacity_ > kMaxKeptBytes)) {
    memory_ = allocate_pinned(std::bit_ceil(needed));
    capacity_ = std::bit_ceil(needed);
    lay_out(step);
  }
}

void Staging::mark_end(cudaStream_t stream) {
  check(cudaEventRecord(ended_.get(), stream), "launching a step");
}

bool Staging::has_ended() const { return cudaEventQuery(ended_.get()) != cudaErrorNotReady; }

void Staging::await_end() const {
  // This polls, since waking from sleep takes a good part of a small model's step.
  check(cudaEventSynchronize(ended_.get()), "running a step");
}

StepResult Staging::result() const {
  const float* vectors = staged_.mailbox.vectors;
  if (vector_floats_ > 0) return {.vectors = {vectors, vectors + vector_floats_}};
  return read_result(batch_, staged_.mailbox);
}

}  // namespace quire::cuda
