#include "base/affinity.h"

#include <array>
#include <numeric>
#include <thread>

#include <sched.h>

namespace quire {
namespace {

using Mask = std::array<cpu_set_t, kMaxProcessors / CPU_SETSIZE>;

}  // namespace

std::vector<int> allowed_processors() {
  Mask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    std::vector<int> all(std::thread::hardware_concurrency());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  const int count = CPU_COUNT_S(sizeof mask, mask.data());
  std::vector<int> processors;
  for (int processor = 0; std::ssize(processors) < count; ++processor) {
    if (CPU_ISSET_S(processor, sizeof mask, mask.data())) processors.push_back(processor);
  }
  return processors;
}

bool confine_to(std::span<const int> processors) {
  Mask mask{};
  for (const int processor : processors) CPU_SET_S(processor, sizeof mask, mask.data());
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

Pin::Pin(std::optional<int> processor) {
  if (!processor) return;
  before_ = allowed_processors();
  confine_to({&*processor, 1});
}

Pin::~Pin() {
  if (!before_.empty()) confine_to(before_);
}

}  // namespace quire
