#pragma once

// Python's operations on text, in time linear in their input. All text is valid UTF-8.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::text::jinja {

inline constexpr size_t kUnlimited = std::string_view::npos;

enum class Side { left, right, both };

// Appends, and refuses to let the string grow without bound.
void append(std::string& text, std::string_view tail);

std::string repeat(std::string_view text, size_t count);

size_t find(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(std::string_view text, std::string_view needle);

// Strips white space unless `characters` are given.
std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = {});

// Splits at most `limit` times, counting from the left or the right. Without a separator, splits at
// runs of white space.
std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator,
                                    size_t limit = kUnlimited, Side from = Side::left);

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends = false);

std::string replace(std::string_view text, std::string_view old, std::string_view replacement,
                    size_t limit = kUnlimited);

// Pads to `width` characters on the given side.
std::string pad(std::string_view text, size_t width, Side side, std::string_view fill = " ");

// Escapes the characters that are special in HTML.
std::string escape_html(std::string_view text);

}  // namespace quire::text::jinja
