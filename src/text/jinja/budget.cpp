#include "text/jinja/budget.h"

#include <utility>

#include "text/jinja/fault.h"

namespace quire::text::jinja {
namespace {

constexpr size_t kMaxTextBytes = size_t{64} << 20;
constexpr size_t kMaxItems = size_t{1} << 21;
constexpr int kMaxNesting = 1200;

thread_local Budget* current = nullptr;
thread_local int nesting = 0;

}  // namespace

Budget::Budget(Limits limits) : left_(limits), outer_(std::exchange(current, this)) {}

Budget::~Budget() { current = outer_; }

void spend(size_t steps) {
  if (current == nullptr) return;
  if (steps > current->left_.steps) throw Fault("rendering takes too many steps");
  current->left_.steps -= steps;
}

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) throw Fault("a string is longer than {} MiB", kMaxTextBytes >> 20);
}

void check_item_count(size_t items) {
  if (items > kMaxItems) throw Fault("a list has more than {} items", kMaxItems);
}

Reservation::Reservation(size_t bytes) : budget_(current) { add(bytes); }

Reservation::~Reservation() {
  if (budget_ != nullptr) budget_->left_.memory += bytes_;
}

void Reservation::add(size_t bytes) {
  if (budget_ == nullptr) return;
  spend_on_bytes(bytes);
  if (bytes > budget_->left_.memory) throw Fault("rendering needs too much memory");
  budget_->left_.memory -= bytes;
  bytes_ += bytes;
}

Nesting::Nesting() {
  spend(1);
  if (nesting == kMaxNesting) throw Fault("recursion is too deep");
  ++nesting;
}

Nesting::~Nesting() { --nesting; }

}  // namespace quire::text::jinja
