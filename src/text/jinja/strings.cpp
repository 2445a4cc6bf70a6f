#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/utf8.h"
#include "text/jinja/budget.h"
#include "text/jinja/fault.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

using Pieces = std::vector<std::string_view>;

// Removes characters from the left or the right for as long as they match.
std::string_view drop_while(std::string_view text, Side side, const auto& matches) {
  while (!text.empty()) {
    spend(1);
    size_t start = side == Side::left ? 0 : text.size() - 1;
    while (start > 0 && utf8::is_continuation(text[start])) --start;
    const utf8::Decoded decoded = utf8::decode(text.substr(start));
    if (!matches(decoded.code_point)) break;
    text = side == Side::left ? text.substr(decoded.length) : text.substr(0, start);
  }
  return text;
}

std::string reversed_bytes(std::string_view text) {
  spend(text.size() / 8);
  return {text.rbegin(), text.rend()};
}

void add_piece(Pieces& pieces, std::string_view piece) {
  spend(1);
  pieces.push_back(piece);
  check_item_count(pieces.size());
}

Pieces split_at_spaces(std::string_view text, size_t limit, Side from) {
  Pieces pieces;
  for (text = strip(text, from); !text.empty(); text = strip(text, from)) {
    const std::string_view rest =
        pieces.size() == limit ? ""
                               : drop_while(text, from, [](char32_t c) { return !is_space(c); });
    add_piece(pieces, text.substr(from == Side::left ? 0 : rest.size(), text.size() - rest.size()));
    text = rest;
  }
  return pieces;
}

Pieces split_from_left(std::string_view text, std::string_view separator, size_t limit) {
  Pieces pieces;
  for (size_t at = 0; pieces.size() < limit && (at = find(text, separator)) != kUnlimited;) {
    add_piece(pieces, text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  add_piece(pieces, text);
  return pieces;
}

// The last piece comes first. Searching the mirror image keeps this linear.
Pieces split_from_right(std::string_view text, std::string_view separator, size_t limit) {
  const std::string mirror = reversed_bytes(text);
  Pieces pieces = split_from_left(mirror, reversed_bytes(separator), limit);
  for (std::string_view& piece : pieces) {
    piece = text.substr(text.size() - (piece.data() - mirror.data()) - piece.size(), piece.size());
  }
  return pieces;
}

}  // namespace

void append(std::string& text, std::string_view tail) {
  check_text_size(text.size() + tail.size());
  spend(1);
  spend_on_bytes(tail.size());
  text += tail;
}

std::string repeat(std::string_view text, size_t count) {
  if (text.empty() || count == 0) return {};
  check_text_size(count);
  const size_t total = text.size() * count;
  check_text_size(total);
  spend_on_bytes(total);
  std::string result;
  result.reserve(total);
  result = text;
  while (result.size() < total) result.append(result, 0, total - result.size());
  return result;
}

// Unlike string_view::find, memmem is linear in the worst case.
size_t find(std::string_view text, std::string_view needle, size_t from) {
  if (from > text.size() || needle.size() > text.size() - from) return kUnlimited;
  if (needle.empty()) return from;
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return match == nullptr ? kUnlimited : static_cast<const char*>(match) - text.data();
}

size_t find_last(std::string_view text, std::string_view needle) {
  const size_t from_end = find(reversed_bytes(text), reversed_bytes(needle));
  return from_end == kUnlimited ? kUnlimited : text.size() - from_end - needle.size();
}

std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  std::u32string unwanted = decode(characters.value_or(""));
  std::ranges::sort(unwanted);
  const auto matches = [&](char32_t character) {
    return characters ? std::ranges::binary_search(unwanted, character) : is_space(character);
  };
  if (side != Side::right) text = drop_while(text, Side::left, matches);
  if (side != Side::left) text = drop_while(text, Side::right, matches);
  return text;
}

Pieces split(std::string_view text, std::optional<std::string_view> separator, size_t limit,
             Side from) {
  if (separator && separator->empty()) throw Fault("the separator is empty");
  if (separator && from == Side::left) return split_from_left(text, *separator, limit);
  Pieces pieces =
      separator ? split_from_right(text, *separator, limit) : split_at_spaces(text, limit, from);
  if (from == Side::right) std::ranges::reverse(pieces);
  return pieces;
}

Pieces split_lines(std::string_view text, bool keep_ends) {
  Pieces lines;
  while (!text.empty()) {
    std::string_view rest =
        drop_while(text, Side::left, [](char32_t c) { return !is_line_break(c); });
    const size_t bare = text.size() - rest.size();
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : utf8::decode(rest).length);
    add_piece(lines, text.substr(0, keep_ends ? text.size() - rest.size() : bare));
    text = rest;
  }
  return lines;
}

std::string replace(std::string_view text, std::string_view old, std::string_view replacement,
                    size_t limit) {
  std::string result;
  size_t copied = 0;
  for (size_t at = find(text, old); at != kUnlimited && limit > 0; --limit) {
    append(result, text.substr(copied, at - copied));
    append(result, replacement);
    copied = at + old.size();
    // Empty text matches around every character.
    if (old.empty() && at == text.size()) break;
    at = old.empty() ? at + utf8::decode(text.substr(at)).length : find(text, old, copied);
  }
  append(result, text.substr(copied));
  return result;
}

std::string pad(std::string_view text, size_t width, Side side, std::string_view fill) {
  const size_t margin = width - std::min(width, utf8::length(text));
  size_t before = side == Side::left ? margin : 0;
  if (side == Side::both) before = margin / 2 + (margin & width & 1);
  return repeat(fill, before).append(text) + repeat(fill, margin - before);
}

std::string escape_html(std::string_view text) {
  std::string result = replace(text, "&", "&amp;");
  result = replace(replace(result, "<", "&lt;"), ">", "&gt;");
  return replace(replace(result, "'", "&#39;"), "\"", "&#34;");
}

}  // namespace quire::text::jinja
