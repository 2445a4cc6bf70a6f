#include "text/tokenizer/pattern.h"

#include <optional>

#include "base/error.h"
#include "text/tokenizer/oniguruma.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {

Pattern literal(std::string_view wanted) {
  if (wanted.empty()) return regex("");
  return [wanted = std::string(wanted)](std::string_view text, const MatchSink& found) {
    for (size_t at = text.find(wanted); at != std::string_view::npos;
         at = text.find(wanted, at + wanted.size())) {
      found(at, at + wanted.size());
    }
  };
}

Pattern each_character(bool (*wanted)(char32_t)) {
  return [wanted](std::string_view text, const MatchSink& found) {
    size_t at = 0;
    for_each_character(text, [&](Character next) {
      if (wanted(next.code_point)) found(at, at + next.text.size());
      at += next.text.size();
    });
  };
}

Pattern regex(std::string_view expression) {
  const Translation translation = translate_from_oniguruma(expression);
  return [compiled = Pcre(translation.expression), uses_categories = translation.uses_categories](
             std::string_view text, const MatchSink& found) {
    if (text.empty()) return;
    const auto changed = uses_categories ? with_stand_ins(text) : std::nullopt;
    compiled.find_all(changed ? *changed : text, found);
  };
}

Pattern load_pattern(Node node) {
  if (node["String"]) return literal(node["String"].string());
  const std::string_view expression = node["Regex"].string();
  try {
    return regex(expression);
  } catch (const Error& fault) {
    node["Regex"].fail(fmt::format("cannot be used: {}", fault.what()));
  }
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  pattern(text, [&](size_t begin, size_t end) {
    result += text.substr(done, begin - done);
    result += content;
    done = end;
    check_growth(text.size(), result.size());
  });
  result += text.substr(done);
  return result;
}

void check_growth(size_t before, size_t after) {
  if (after > 64 * before + 1024) {
    throw Error("the tokenizer's replacements turn {} bytes into over {}", before, after);
  }
}

}  // namespace quire::text::tokenizer
