#include "backends/cuda/host_weights.h"

#include <algorithm>

#include "base/log.h"

namespace quire::cuda {
namespace {

constexpr size_t kSlots = 2;  // For each size of matrix.
constexpr auto kDoing = "fetching weights from the host";

struct Candidate {
  WeightId first;
  std::optional<size_t> op;
};

enum class Kind { table, experts, product };  // The least read first.

// By kind, and then the largest first.
using Candidates = std::map<std::pair<Kind, double>, std::vector<Candidate>>;

Candidates list_candidates(const Program& program, DType dtype) {
  std::map<WeightId, int> uses;
  for (const op::Embed* op : program.all<op::Embed>()) ++uses[op->table];
  for (const op::Linear* op : program.all<op::Linear>()) ++uses[op->projections[0].weight];
  const auto bytes = [&](const op::Projection& one) { return program[one.weight].bytes(dtype); };

  Candidates all;
  for (size_t i = 0; i < program.model_ops(); ++i) {
    const Op& op = program.ops[i];
    if (const auto* embed = std::get_if<op::Embed>(&op);
        embed != nullptr && uses[embed->table] == 1)
      all[{Kind::table, -bytes({embed->table})}].push_back({embed->table});
    if (const auto* mixture = std::get_if<op::Mixture>(&op)) {
      const auto& [gate, up, down] = mixture->experts[0];
      const auto count = static_cast<double>(mixture->experts.size());
      all[{Kind::experts, -count * (bytes(gate) + bytes(up))}].push_back({gate.weight});
      all[{Kind::experts, -count * bytes(down)}].push_back({down.weight});
    }
    const auto* linear = std::get_if<op::Linear>(&op);
    if (linear == nullptr || uses[linear->projections[0].weight] > 1) continue;
    double total = 0;
    for (const op::Projection& projection : linear->projections) total += bytes(projection);
    all[{Kind::product, -total}].push_back({linear->projections[0].weight, i});
  }
  return all;
}

}  // namespace

HostWeights::HostWeights(const Program& program, const Queue& queue, size_t bytes)
    : steps_(queue.stream) {
  if (bytes == 0) return;
  stream_ = make_stream();
  for (const auto& [key, alike] : list_candidates(program, queue.dtype)) {
    const auto size = static_cast<size_t>(-key.second);
    const size_t slots = key.first == Kind::product ? kSlots : 0;
    const size_t count = std::min(alike.size(), (bytes - spared_) / size + slots);
    if (count <= slots) continue;
    spared_ += (count - slots) * size;
    // Spread over the layers, so that each copy has others' ops to run beside.
    for (size_t i = 1; i <= count; ++i) {
      const Candidate& one = alike[i * alike.size() / count - 1];
      chosen_[one.first] = one.op;
    }
  }
  log::info("Keeping weights in host memory, which spares the GPU {}", gibibytes(spared_));
}

std::optional<HostWeights::Place> HostWeights::place(WeightId first, size_t bytes) {
  const auto chosen = chosen_.find(first);
  if (chosen == chosen_.end()) return std::nullopt;
  std::byte* stored = memory_.emplace_back(bytes, "--cpu-offload-gb").data();
  if (!chosen->second) return Place{stored, stored};

  int follows = static_cast<int>(fetches_.size()) - 1;
  for (size_t alike = 0; follows >= 0; --follows) {
    if (fetches_[follows].bytes == bytes && ++alike == kSlots) break;
  }
  std::byte* slot = follows >= 0 ? fetches_[follows].place.read : arena_.allocate(bytes, kDoing);
  fetches_.push_back({*chosen->second, {stored, slot}, bytes, follows, make_event()});
  return fetches_.back().place;
}

void HostWeights::begin_step() {
  started_ = used_ = 0;
  fetch_through(-1);
}

void HostWeights::before_op(size_t op) const {
  if (used_ < started_ && fetches_[used_].op == op)
    check(cudaStreamWaitEvent(steps_, fetches_[used_].arrived.get()), kDoing);
}

void HostWeights::after_op(size_t op) {
  if (used_ < started_ && fetches_[used_].op == op) fetch_through(used_++);
}

// Starts those whose slots are free once that fetch's op has ended.
void HostWeights::fetch_through(int ended) {
  const auto can_start = [&] {
    return started_ < std::ssize(fetches_) && fetches_[started_].follows <= ended;
  };
  if (!can_start()) return;
  check(cudaEventRecord(ended_.get(), steps_), kDoing);
  check(cudaStreamWaitEvent(stream_.get(), ended_.get()), kDoing);
  for (; can_start(); ++started_) {
    const Fetch& fetch = fetches_[started_];
    check(cudaMemcpyAsync(fetch.place.read, fetch.place.stored, fetch.bytes, cudaMemcpyHostToDevice,
                          stream_.get()),
          kDoing);
    check(cudaEventRecord(fetch.arrived.get(), stream_.get()), kDoing);
  }
}

}  // namespace quire::cuda
