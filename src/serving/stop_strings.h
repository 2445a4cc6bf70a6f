#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::serving {

// Looks for stop strings in text that arrives in pieces, in constant time for each byte and string.
// A copy shares the tables, so each choice of a request can afford its own.
class StopScanner {
 public:
  // None of `stops` is empty. With `keep_stop`, the text ends after the match and not before it.
  StopScanner(const std::vector<std::string>& stops, bool keep_stop);

  // Adds to `out` all that can no longer be cut off. Returns the stop string that ends first in
  // `piece`, if one does and `may_stop` is set. The scanner is then spent.
  std::optional<std::string> push(std::string_view piece, bool may_stop, std::string& out);

  // At the end of the text: adds what was held back.
  void flush(std::string& out);

 private:
  // A string with its Knuth-Morris-Pratt table.
  struct Pattern {
    explicit Pattern(std::string stop);
    // How much is matched after `byte`, if `matched` bytes were before it.
    size_t advance(size_t matched, char byte) const;

    std::string text;
    std::vector<uint32_t> borders;  // The longest proper border of the prefix of each length.
  };

  const Pattern* advance_all(char byte);
  void release(size_t keep, std::string& out);

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  bool keep_stop_;
  std::vector<size_t> matched_;
  std::string held_;
};

}  // namespace quire::serving
