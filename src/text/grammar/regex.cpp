#include "text/grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "text/grammar/character_set.h"
#include "text/grammar/source.h"

namespace quire::text::grammar {
namespace {

constexpr size_t kMaxPatternBytes = 32'768;
constexpr size_t kMaxClassRanges = 1024;
constexpr int64_t kMaxUnrolled = 200'000;

CharacterSet single(char32_t c) { return {{c, c}}; }
CharacterSet digits() { return {{'0', '9'}}; }
CharacterSet word_characters() { return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; }
CharacterSet line_ends() { return {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}; }
CharacterSet escaped_in_json() { return {{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}; }
CharacterSet spaces() {
  return {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
          {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
}

// A regex for the way that JSON escapes `c`.
std::string json_escape(char32_t c) {
  constexpr std::u32string_view kShort = U"\"\n\r\t";
  if (c == '\\') return R"(\\\\)";
  const size_t index = kShort.find(c);
  if (index != std::u32string_view::npos) return fmt::format(R"(\\{})", "\"nrt"[index]);
  return fmt::format(R"(\\u{:04x})", uint32_t{c});
}

int64_t capped(int64_t length) { return std::min(length, Lengths::kUnbounded); }

struct Piece {
  std::string text;
  Lengths lengths{0, 0};
  int64_t unrolled = 0;  // Its size once every counted repeat is written out.
  bool has_start = false;
  bool has_end = false;
  std::optional<std::string> character;  // Set if the piece is only a run of this.
};

std::string count_text(Lengths count) {
  if (count.most != Lengths::kUnbounded) return fmt::format("{{{},{}}}", count.least, count.most);
  if (count.least > 1) return fmt::format("{{{},}}", count.least);
  return count.least == 0 ? "*" : "+";
}

class Rewriter {
 public:
  Rewriter(std::string_view pattern, bool in_json)
      : pattern_(pattern), rest_(pattern), in_json_(in_json) {}

  Piece rewrite() {
    if (pattern_.size() > kMaxPatternBytes) {
      throw Error("The regex has {} bytes; the limit is {}.", pattern_.size(), kMaxPatternBytes);
    }
    Piece whole = alternatives(0);
    if (!rest_.empty()) fail("an unmatched )");
    return whole;
  }

  bool has_escapes() const { return has_escapes_; }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    throw Error("The regex has {} at offset {}.", what, pattern_.size() - rest_.size());
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) fail("an unfinished class or escape");
    const utf8::Decoded next = utf8::decode(rest_);
    rest_.remove_prefix(next.length);
    return next.code_point;
  }

  Piece alternatives(int depth) {
    if (depth > kMaxNesting) fail(fmt::format("groups nested more than {} deep", kMaxNesting));
    Piece all = sequence(depth);
    while (take("|")) {
      const Piece next = sequence(depth);
      all.lengths = {std::min(all.lengths.least, next.lengths.least),
                     std::max(all.lengths.most, next.lengths.most)};
      all.text += '|';
      all.character.reset();
      absorb(all, next);
    }
    return all;
  }

  Piece sequence(int depth) {
    Piece all;
    while (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      const Piece next = repeated(atom(depth));
      if ((next.has_start && all.lengths.most > 0) || (all.has_end && next.lengths.most > 0)) {
        fail("an anchor in its middle");
      }
      all.lengths = {capped(all.lengths.least + next.lengths.least),
                     capped(all.lengths.most + next.lengths.most)};
      if (!next.text.empty()) all.character = all.text.empty() ? next.character : std::nullopt;
      absorb(all, next);
    }
    return all;
  }

  void absorb(Piece& all, const Piece& next) const {
    all.text += next.text;
    all.unrolled += next.unrolled;
    all.has_start |= next.has_start;
    all.has_end |= next.has_end;
    if (all.unrolled > kMaxUnrolled) {
      fail(fmt::format("repeats that come to more than {} characters", kMaxUnrolled));
    }
  }

  Piece atom(int depth) {
    if (take("^") || take("\\A")) return {.has_start = true};
    if (take("$") || take("\\Z") || take("\\z")) return {.has_end = true};
    if (take("(")) return group(depth);
    if (take("[")) return character(character_class());
    if (take(".")) return character(line_ends().complement());
    if (count()) fail("a repeat of nothing");
    return character(take("\\") ? escape() : single(take_character()));
  }

  Piece group(int depth) {
    if (take("?=") || take("?!") || take("?<=") || take("?<!")) fail("an unsupported lookaround");
    if (take("?<") || take("?P<")) {
      while (take_character() != '>') continue;
    } else if (!take("?:") && take("?")) {
      fail("an unsupported flag or kind of group");
    }
    Piece inner = alternatives(depth + 1);
    if (!take(")")) fail("an unclosed (");
    inner.text = inner.lengths.most == 0 ? "" : "(" + inner.text + ")";
    return inner;
  }

  Piece repeated(Piece piece) {
    const std::optional<Lengths> times = count();
    if (!times) return piece;
    take("?");  // Laziness does not change what matches.
    if ((piece.has_start || piece.has_end) && (times->most > 1 || piece.text.empty())) {
      fail("a repeated anchor");
    }
    if (piece.lengths.most == 0 || times->most == 0) return {};
    if (piece.lengths.most != 1) piece.character.reset();
    piece.text += count_text(*times);
    piece.lengths = {capped(piece.lengths.least * times->least),
                     capped(piece.lengths.most * times->most)};
    piece.unrolled *= times->most == Lengths::kUnbounded ? times->least + 1 : times->most;
    return piece;
  }

  // A brace that opens no count stands for itself.
  std::optional<Lengths> count() {
    if (take("*")) return Lengths{};
    if (take("+")) return Lengths{.least = 1};
    if (take("?")) return Lengths{0, 1};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<int64_t> least = number();
    const std::optional<int64_t> most = take(",") ? number() : least;
    if (!take("}") || (!least && !most)) {
      rest_ = before;
      return std::nullopt;
    }
    const Lengths times{least.value_or(0), most.value_or(Lengths::kUnbounded)};
    if (times.least > times.most) fail("a count whose bounds are out of order");
    return times;
  }

  std::optional<int64_t> number() {
    const std::string_view text = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    if (text.empty()) return std::nullopt;
    const std::optional<int64_t> value = to_number<int64_t>(text);
    if (!value || *value > kMaxRepeat) fail(fmt::format("a count above {}", kMaxRepeat));
    rest_.remove_prefix(text.size());
    return value;
  }

  CharacterSet character_class() {
    const bool negated = take("^");
    CharacterSet set;
    do {
      set.add(class_member());
      if (set.ranges().size() > kMaxClassRanges) fail("a class with too many ranges");
    } while (!take("]"));
    return negated ? set.complement() : set;
  }

  CharacterSet class_member() {
    if (rest_.starts_with("[:")) fail("an unsupported POSIX class");
    const auto one = [this] { return take("\\") ? escape() : single(take_character()); };
    CharacterSet low = one();
    if (!low.is_single() || rest_.starts_with("-]") || !take("-")) return low;
    const CharacterSet high = one();
    if (!high.is_single() || high.ranges()[0].first < low.ranges()[0].first) fail("a bad range");
    return {{low.ranges()[0].first, high.ranges()[0].first}};
  }

  CharacterSet escape() {
    switch (const char32_t c = take_character()) {
      case 'd':
        return digits();
      case 'D':
        return digits().complement();
      case 'w':
        return word_characters();
      case 'W':
        return word_characters().complement();
      case 's':
        return spaces();
      case 'S':
        return spaces().complement();
      case 'f':
        return single('\f');
      case 'n':
        return single('\n');
      case 'r':
        return single('\r');
      case 't':
        return single('\t');
      case 'v':
        return single('\v');
      case 'x':
        return single(code_point(2));
      case 'u':
        return single(code_point(4));
      case 'U':
        return single(code_point(8));
      default:
        if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
          fail(fmt::format("the unsupported escape \\{}", static_cast<char>(c)));
        }
        return single(c);
    }
  }

  char32_t code_point(size_t length) {
    const bool braced = take("{");
    if (braced) length = rest_.find('}');
    const std::string_view text = rest_.substr(0, length);
    uint32_t value = 0;
    const auto [end, fault] = std::from_chars(text.begin(), text.end(), value, 16);
    if (text.size() != length || fault != std::errc() || end != text.end() || value > 0x10ffff ||
        (value >= 0xd800 && value <= 0xdfff)) {
      fail("an escape that is no character");
    }
    rest_.remove_prefix(length + (braced ? 1 : 0));
    return value;
  }

  // In JSON, a class keeps the characters that need an escape only if it has no others.
  Piece character(const CharacterSet& set) {
    if (set.empty()) fail("a class that matches nothing");
    const CharacterSet bare = in_json_ ? set.without(escaped_in_json()) : set;
    const std::string text = bare.empty() ? escapes(set) : bare.regex();
    return {.text = text, .lengths = {1, 1}, .unrolled = 1, .character = text};
  }

  std::string escapes(const CharacterSet& set) {
    has_escapes_ = true;
    std::string text;
    for (const auto [first, last] : set.ranges()) {
      for (char32_t c = first; c <= last; ++c) text += (text.empty() ? "(" : "|") + json_escape(c);
    }
    return text + ")";
  }

  std::string_view pattern_;
  std::string_view rest_;
  bool in_json_;
  bool has_escapes_ = false;
};

}  // namespace

std::string plain_regex(std::string_view pattern) {
  return Rewriter(pattern, /*in_json=*/false).rewrite().text;
}

StringRegex string_regex(std::string_view pattern, Lengths wanted) {
  Rewriter rewriter(pattern, /*in_json=*/true);
  Piece whole = rewriter.rewrite();
  const Lengths both{std::max(whole.lengths.least, wanted.least),
                     std::min(whole.lengths.most, wanted.most)};
  if (whole.character && !whole.lengths.within(wanted) && both.least <= both.most) {
    whole.text = *whole.character + count_text(both);
    whole.lengths = both;
  }
  // XGrammar deletes quotes and backslashes from a pattern, unless it is not all ASCII.
  if (rewriter.has_escapes()) whole.text = "(" + whole.text + ")é{0}";
  return {std::move(whole.text), whole.lengths, rewriter.has_escapes()};
}

}  // namespace quire::text::grammar
