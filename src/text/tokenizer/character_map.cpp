#include "text/tokenizer/character_map.h"

#include <cstring>

#include "base/error.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

// The fields of a unit, in the layout of the darts-clone library.
constexpr uint32_t kIsLeaf = 1U << 31;
uint32_t label(uint32_t unit) { return unit & (kIsLeaf | 0xff); }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

std::string from_base64(Node node) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view text = node.string();
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) node.fail("must be Base64");
    bits = bits << 6 | static_cast<uint32_t>(value);
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes += static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

[[noreturn]] void damaged() {
  throw Error("the precompiled_charsmap of tokenizer.json is damaged");
}

}  // namespace

CharacterMap::CharacterMap(Node node) {
  const std::string bytes = from_base64(node);
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size) {
    node.fail("is cut short or damaged");
  }
  units_.resize(size / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
  if (!utf8::is_valid(replacements_)) node.fail("has replacements that are not valid UTF-8");
}

// This follows the tokenizers library, and not SentencePiece: a short grapheme is replaced whole if
// any rule matches its start, and the rest go character by character.
std::string CharacterMap::apply(std::string_view text) const {
  constexpr size_t kLongestWhole = 5;
  std::string normal;
  normal.reserve(text.size());
  const auto append = [&](std::string_view part) {
    normal += part;
    check_growth(text.size(), normal.size());
  };
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view grapheme = first_grapheme(rest);
    rest.remove_prefix(grapheme.size());
    const bool is_short_cluster =
        grapheme.size() <= kLongestWhole && grapheme.size() > first_character(grapheme).text.size();
    if (const auto whole = is_short_cluster ? replacement(grapheme) : std::nullopt) {
      append(*whole);
    } else {
      for_each_character(
          grapheme, [&](Character next) { append(replacement(next.text).value_or(next.text)); });
    }
  }
  return normal;
}

// That of the shortest rule which `text` begins with.
std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
  uint32_t index = offset(units_.front());
  for (const char next : text) {
    const auto byte = static_cast<unsigned char>(next);
    if (byte == 0) break;
    index ^= byte;
    const uint32_t found = unit(index);
    if (label(found) != byte) break;
    index ^= offset(found);
    if (has_leaf(found)) {
      const uint32_t start = unit(index) & ~kIsLeaf;
      if (start >= replacements_.size() || utf8::is_continuation(replacements_[start])) damaged();
      return replacements_.c_str() + start;
    }
  }
  return std::nullopt;
}

uint32_t CharacterMap::unit(uint32_t index) const {
  if (index >= units_.size()) damaged();
  return units_[index];
}

}  // namespace quire::text::tokenizer
