#include "text/jinja/scopes.h"

namespace quire::text::jinja {

Scopes::Scopes(Syntax& syntax) : syntax_(syntax) {
  for (const char* name : {"loop", "caller", "varargs", "kwargs", "captured text"}) intern(name);
  enter(make_child());
}

Symbol Scopes::intern(const std::string& name) {
  const auto [entry, is_new] = symbols_.emplace(name, static_cast<Symbol>(symbols_.size()));
  if (is_new) syntax_.names.emplace_back(name);
  return entry->second;
}

Scopes::Scope& Scopes::make_child() {
  scopes_.push_back({.block = &syntax_.blocks.emplace_back(),
                     .parent = current_,
                     .within_loop = current_ != nullptr && current_->within_loop});
  return scopes_.back();
}

void Scopes::note_read(Symbol name) {
  current_->mentioned.insert(name);
  for (const Scope* scope = current_; scope != nullptr; scope = scope->parent) {
    scope->block->reads_caller |= name == Symbol::caller;
    scope->block->reads_varargs |= name == Symbol::varargs;
    scope->block->reads_kwargs |= name == Symbol::kwargs;
  }
}

// A block hides a name if the first thing it does with it is to set it, outside any `if`, and no
// enclosing block mentions it.
void Scopes::note_write(Symbol name) {
  const bool is_first = current_->mentioned.insert(name).second;
  if (is_first && current_->open_branches == 0) current_->block->hidden.push_back(name);
}

void Scopes::finish() {
  for (const Scope& scope : scopes_) {
    for (const Scope* outer = scope.parent; outer != nullptr; outer = outer->parent) {
      std::erase_if(scope.block->hidden,
                    [&](Symbol name) { return outer->mentioned.contains(name); });
    }
  }
}

}  // namespace quire::text::jinja
