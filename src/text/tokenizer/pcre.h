#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

namespace quire::text::tokenizer {

// Takes the byte offsets at which a match begins and ends.
using MatchSink = std::function<void(size_t begin, size_t end)>;

// A regular expression in PCRE2's dialect, over valid UTF-8. Any number of threads may use it.
class Pcre {
 public:
  // Throws an Error that gives the fault.
  explicit Pcre(std::string_view expression);

  static bool compiles(std::string_view expression);

  // Left to right, without overlap. An empty match that touches the one before is passed over.
  void find_all(std::string_view text, const MatchSink& found) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace quire::text::tokenizer
