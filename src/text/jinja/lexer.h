#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quire::text::jinja {

struct Token {
  enum class Kind {
    text,
    output_begin,
    output_end,
    tag_begin,
    tag_end,
    name,
    string,  // With its escapes resolved.
    integer,
    real,
    symbol,
    end,
  };

  Kind kind;
  std::string text;
  int line;
};

// Applies trim_blocks, lstrip_blocks and the - and + signs, and drops comments. The last token is
// `end`. Errors name `origin` and the line.
std::vector<Token> tokenize(std::string_view source, std::string_view origin);

}  // namespace quire::text::jinja
