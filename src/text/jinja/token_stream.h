#pragma once

#include <algorithm>

#include "text/jinja/fault.h"
#include "text/jinja/lexer.h"

namespace quire::text::jinja {

// The parser's place among the tokens. A `word` is a name or a symbol.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  int line() const { return peek().line; }

  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           token.text == word;
  }

  const std::string& take() { return tokens_[std::min(position_++, tokens_.size() - 1)].text; }

  bool skip(auto word_or_kind) {
    if (!at(word_or_kind)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!skip(word)) unexpected(fmt::format("'{}'", word));
  }

  const std::string& expect(Token::Kind kind, std::string_view description) {
    if (!at(kind)) unexpected(description);
    return take();
  }

  const std::string& expect_name() { return expect(Token::Kind::name, "a name"); }

  // Reads items that are separated by commas, up to and including `closing`.
  void read_list(std::string_view closing, const auto& read_item) {
    while (!at(closing)) {
      read_item();
      if (!skip(",")) break;
    }
    expect(closing);
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    if (at(Token::Kind::end)) throw Fault("expected {}, but the template ends", wanted);
    if (at(Token::Kind::string)) throw Fault("expected {}, found a string", wanted);
    throw Fault("expected {}, found '{}'", wanted, peek().text);
  }

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

}  // namespace quire::text::jinja
