#pragma once

#include "text/jinja/syntax.h"

namespace quire::text::jinja {

// The variables of a running block. Only the code that runs the block owns its frame, so a frame
// never outlives its parent. Macros hold weak pointers.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  explicit Frame(const Frame* parent) : parent_(parent) {}

  static std::shared_ptr<Frame> open(const Block& block, const Frame* parent) {
    auto frame = std::make_shared<Frame>(parent);
    frame->restart(block);
    return frame;
  }

  void restart(const Block& block) {
    spend(1 + block.hidden.size());
    variables_.clear();
    for (const Symbol name : block.hidden) variables_.emplace_back(name, std::nullopt);
  }

  // Null if no enclosing frame has the name. Empty if it is hidden and not yet set.
  const std::optional<Value>* find(Symbol name) const {
    for (const Frame* frame = this; frame != nullptr; frame = frame->parent_) {
      if (const size_t at = frame->position(name); at < frame->variables_.size()) {
        return &frame->variables_[at].second;
      }
    }
    return nullptr;
  }

  void set(Symbol name, Value value) {
    const size_t at = position(name);
    if (at == variables_.size()) variables_.emplace_back(name, std::nullopt);
    variables_[at].second = std::move(value);
  }

 private:
  size_t position(Symbol name) const {
    spend(1 + variables_.size() / 16);
    size_t at = 0;
    while (at < variables_.size() && variables_[at].first != name) ++at;
    return at;
  }

  const Frame* parent_;
  std::vector<std::pair<Symbol, std::optional<Value>>> variables_;
};

}  // namespace quire::text::jinja
