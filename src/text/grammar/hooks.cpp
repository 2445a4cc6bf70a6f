#include "text/grammar/hooks.h"

#include <ctime>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::text::grammar {
namespace {

constexpr int kMaxSeconds = 5;
constexpr size_t kMaxMebibytes = 1024;
constexpr unsigned kStepsBetweenLooks = 16;

thread_local Watch* current = nullptr;

double seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// All the memory that this thread has been the first to touch. It only grows.
size_t touched_bytes() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return static_cast<size_t>(usage.ru_minflt * sysconf(_SC_PAGESIZE));
}

}  // namespace

Watch::Watch() {
  QUIRE_CHECK(current == nullptr);
  current = this;
}

Watch::~Watch() { current = nullptr; }

void Watch::warn(const std::string& text) {
  if (warning_.empty()) warning_ = text;
}

// Processor time and memory are slow to read, so they are read only when the coarse clock has
// ticked.
void Watch::step() {
  if (++steps_ % kStepsBetweenLooks != 0) return;
  const double tick = seconds(CLOCK_MONOTONIC_COARSE);
  if (std::exchange(last_tick_, tick) == tick) return;
  const double now = seconds(CLOCK_THREAD_CPUTIME_ID);
  const size_t memory = touched_bytes();
  if (deadline_ == 0) {
    deadline_ = now + kMaxSeconds;
    memory_limit_ = memory + (kMaxMebibytes << 20);
  }
  if (memory > memory_limit_) {
    throw Error("The grammar is too complex: it takes more than {} MiB to work out.",
                kMaxMebibytes);
  }
  if (now > deadline_) {
    throw Error("The grammar is too complex: it takes more than {} s to work out.", kMaxSeconds);
  }
}

}  // namespace quire::text::grammar

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the library calls these.
namespace xgrammar {

using quire::text::grammar::current;

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& text) {
  constexpr std::string_view kAfterCondition = ") is false: ";
  const size_t at = text.find(kAfterCondition);
  throw std::runtime_error(at == std::string::npos ? text
                                                   : text.substr(at + kAfterCondition.size()));
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& text) {
  if (current != nullptr) current->warn(text);
}

void Checkpoint() {
  if (current != nullptr) current->step();
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
