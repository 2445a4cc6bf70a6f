#pragma once

// Reads one word as a value. The parse_ functions throw an Error that continues "--flag VALUE ...".

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace quire::cli {

// true, yes, on or 1, and their opposites, in either case.
bool parse_switch(std::string_view word);

int64_t parse_integer(std::string_view word, int64_t least, int64_t most);

double parse_number(std::string_view word);

// An integer with an optional suffix: k, m, g and t are powers of 1000 and may follow a fraction;
// K, M, G and T are powers of 1024.
std::optional<int64_t> to_size(std::string_view word);
int64_t parse_size(std::string_view word, int64_t least, int64_t most);

std::string join(std::span<const std::string> words, std::string_view separator);

// "; did you mean X?" if `word` looks like a slip for one of `known`, and otherwise nothing.
std::string suggest(std::string_view word, std::span<const std::string> known);

}  // namespace quire::cli
