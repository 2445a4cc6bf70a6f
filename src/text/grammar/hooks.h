#pragma once

#include <cstddef>
#include <string>

namespace quire::text::grammar {

// Watches what XGrammar does on this thread while it lives. It collects warnings, and makes
// the library throw an Error once it has used too much processor time or memory.
class Watch {
 public:
  Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // The first, or empty. XGrammar warns where it ignores a part of a grammar.
  const std::string& warning() const { return warning_; }

  // For the library's hooks.
  void warn(const std::string& text);
  void step();

 private:
  std::string warning_;
  unsigned steps_ = 0;
  double last_tick_ = 0;
  double deadline_ = 0;
  size_t memory_limit_ = 0;
};

}  // namespace quire::text::grammar
