#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/tokenizer/document.h"
#include "text/tokenizer/pcre.h"

namespace quire::text::tokenizer {

// Finds its matches in a text from left to right, without overlap.
using Pattern = std::function<void(std::string_view text, const MatchSink& found)>;

Pattern literal(std::string_view wanted);
Pattern each_character(bool (*wanted)(char32_t));
// In Oniguruma's dialect.
Pattern regex(std::string_view expression);

// Reads {"String": ...} or {"Regex": ...}.
Pattern load_pattern(Node node);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content);

// Throws if a text has grown by more than any sane tokenizer makes it.
void check_growth(size_t before, size_t after);

}  // namespace quire::text::tokenizer
