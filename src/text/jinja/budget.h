#pragma once

#include <cstddef>

namespace quire::text::jinja {

struct Limits {
  size_t steps = 200'000'000;  // A step is roughly the evaluation of one variable.
  size_t memory = size_t{512} << 20;
};

// What one rendering may still use. While a Budget lives, every operation on values in its thread
// draws on it, and throws a Fault once it is spent. It must outlive the values made under it.
class Budget {
 public:
  explicit Budget(Limits limits);
  Budget(const Budget&) = delete;
  ~Budget();

 private:
  friend void spend(size_t steps);
  friend class Reservation;

  Limits left_;
  Budget* outer_;
};

void spend(size_t steps);

// For a pass over bytes at about the speed of memory.
inline void spend_on_bytes(size_t bytes) { spend(bytes / 32); }

// Refuse a string or list before it is built, or as it grows.
void check_text_size(size_t bytes);
void check_item_count(size_t items);

// Memory that counts against the budget for as long as this lives.
class Reservation {
 public:
  explicit Reservation(size_t bytes = 0);
  Reservation(const Reservation&) = delete;
  ~Reservation();

  void add(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// One level of recursion, and one step. Keeps the stack from overflowing.
class Nesting {
 public:
  Nesting();
  Nesting(const Nesting&) = delete;
  ~Nesting();
};

}  // namespace quire::text::jinja
