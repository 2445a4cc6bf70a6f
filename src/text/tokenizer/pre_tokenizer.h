#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

struct Piece {
  std::string_view text;
  bool starts_input = false;

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), starts_input && begin == 0};
  }
};

// A piece lives only as long as the call.
using PieceSink = std::function<void(Piece)>;

// Splits text into words, which no token crosses.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, const PieceSink&)>;

  explicit PreTokenizer(Node node);

  // No word is empty.
  void split(Piece piece, const PieceSink& word) const { run_from(0, piece, word); }

 private:
  void run_from(size_t step, Piece piece, const PieceSink& word) const;

  std::vector<Step> steps_;
};

// When Metaspace puts its mark for a space before a piece.
enum class PrependScheme { always, first, never };
PrependScheme load_prepend_scheme(Node metaspace);

}  // namespace quire::text::tokenizer
