#pragma once

#include <unordered_set>

#include "text/jinja/syntax.h"

namespace quire::text::jinja {

// Follows the parser from block to block and notes the names that each uses, since Jinja decides
// some of a variable's meaning before it runs anything.
class Scopes {
 public:
  struct Scope {
    Block* block;
    Scope* parent;
    std::unordered_set<Symbol> mentioned;
    int open_branches = 0;
    bool within_loop = false;  // Whether `break` has a loop to leave.
  };

  // Starts in the root block.
  explicit Scopes(Syntax& syntax);

  Symbol intern(const std::string& name);

  Scope& current() { return *current_; }
  Scope& make_child();
  void enter(Scope& child) { current_ = &child; }
  void leave() { current_ = current_->parent; }

  void note_read(Symbol name);
  void note_write(Symbol name);

  // Settles Block::hidden, once every name has been seen.
  void finish();

 private:
  Syntax& syntax_;
  std::unordered_map<std::string, Symbol> symbols_;
  std::deque<Scope> scopes_;
  Scope* current_ = nullptr;
};

}  // namespace quire::text::jinja
