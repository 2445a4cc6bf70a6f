#pragma once

#include <memory>
#include <span>

#include "backends/cpu/forward.h"
#include "program/speculation.h"

namespace quire::cpu {

// Guesses the tokens after a row's last.
class Proposer {
 public:
  virtual ~Proposer() = default;

  virtual void remember(std::span<const TokenId> /*answers*/) {}

  // Once the spans' drafts are settled. Writes new ones into the rows, and sets their count.
  virtual void propose(std::span<const Span> spans) = 0;
};

// All arguments must outlive the result.
std::unique_ptr<Proposer> make_lookup_proposer(const Lookup& lookup, Rows& rows, ThreadPool& pool);
std::unique_ptr<Proposer> make_network_proposer(Forward& forward, Rows& rows, Processor& processor);

}  // namespace quire::cpu
