#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serving/output.h"

namespace quire::server {

struct Block {
  enum class Kind { reasoning, text, call };

  Kind kind;
  std::string content;  // Of a call, its arguments.
  std::string call_id;
  std::string name;
};

// The model's turn as a row of blocks, which is how Responses and Messages both tell it.
class Turn {
 public:
  // Hears of the last block as it grows. One block is closed before the next is opened.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void opened(const Block& block) = 0;
    virtual void extended(const Block& block, std::string_view piece) = 0;
    virtual void closed(const Block& block) = 0;
  };

  // `listener` may be null.
  void add(const serving::Output& output, Listener* listener);

  const std::vector<Block>& blocks() const { return blocks_; }
  int tokens() const { return tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }
  int cached_tokens() const { return cached_tokens_; }
  bool has_calls() const { return calls_ > 0; }

  // Set from when the last block is closed.
  const std::optional<serving::Ending>& ending() const { return ending_; }
  bool ended_by(serving::Ending::Reason reason) const {
    return ending_ && ending_->reason == reason;
  }
  bool is_cut_off() const;  // It ended, but not because the model had finished.

 private:
  void open(Block block, Listener* listener);
  void extend(std::string_view piece, Listener* listener);
  void write(Block::Kind kind, std::string_view piece, Listener* listener);

  std::vector<Block> blocks_;
  int calls_ = 0;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int cached_tokens_ = 0;
  std::optional<serving::Ending> ending_;
};

}  // namespace quire::server
