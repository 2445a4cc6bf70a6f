#include "text/tokenizer/oniguruma.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/pcre.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Oniguruma counts these as word characters outside brackets only.
constexpr std::string_view kLatin1Numbers = "²³¹¼½¾";

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

class Translator {
 public:
  explicit Translator(std::string_view expression) : rest_(expression) {}

  Translation run() && {
    while (!rest_.empty()) element();
    return {std::move(out_), uses_categories_};
  }

 private:
  [[noreturn]] static void refuse(std::string_view syntax) {
    throw Error("{} is not supported", syntax);
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_character() {
    if (rest_.empty()) throw Error("it ends too soon");
    return take(first_character(rest_).text.size());
  }

  std::string_view take_braces() {
    if (!rest_.starts_with('{')) return {};
    const size_t close = rest_.find('}');
    if (close == std::string_view::npos) throw Error("a closing brace is missing");
    return take(close + 1);
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  void element() {
    if (interval()) return;
    const std::string_view next = take_character();
    if (next == ")" && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    } else if (!is_one_of(next.front(), "*+?")) {
      atom_ = out_.size();
    }
    if (next == "\\") {
      out_ += escape(/*in_brackets=*/false);
    } else if (next == "[") {
      brackets();
    } else if (next == "(") {
      group();
    } else {
      out_ += next;
    }
  }

  // {,3} is {0,3}. The + of {1,3}+ and the ? of {3}? quantify the whole once more.
  bool interval() {
    if (!rest_.starts_with('{')) return false;
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || rest_[close] != '}') return false;
    const std::string_view bounds = rest_.substr(1, close - 1);
    const auto commas = std::ranges::count(bounds, ',');
    if (bounds.empty() || bounds == "," || commas > 1) return false;

    take(close + 1);
    out_ += fmt::format("{{{}{}}}", bounds.starts_with(',') ? "0" : "", bounds);
    if (rest_.starts_with('+') || (rest_.starts_with('?') && commas == 0)) {
      out_.insert(atom_, "(?:");
      out_ += ')';
    }
    return true;
  }

  void group() {
    groups_.push_back(out_.size());
    out_ += '(';
    if (rest_.starts_with('*')) refuse("(*");
    if (!accept("?")) return;
    out_ += '?';
    for (const char flag : take(rest_.find_first_not_of("imx-"))) {
      if (flag == 'x') refuse("the flag x");
      out_ += flag == 'm' ? 's' : flag;
    }
    // In Oniguruma, such a flag also swallows the alternatives that follow it.
    if (rest_.starts_with(')') && groups_.back() != 0) refuse("a flag in mid-pattern");
  }

  // Brackets within brackets are a union.
  void brackets() {
    out_ += accept("^") ? "[^" : "[";
    if (accept("]")) out_ += "\\]";
    for (int depth = 1; depth > 0;) {
      if (rest_.starts_with("&&") || rest_.starts_with("[^") || rest_.starts_with("[:")) {
        refuse(fmt::format("{} within brackets", take(2)));
      }
      const std::string_view next = take_character();
      if (next == "[") {
        ++depth;
        if (accept("-")) out_ += "\\-";
      } else if (next == "]") {
        --depth;
      } else if (next == "\\") {
        out_ += escape(/*in_brackets=*/true);
      } else {
        if (next == "^" || (next == "-" && rest_.starts_with(']'))) out_ += '\\';
        out_ += next;
      }
    }
    out_ += ']';
  }

  std::string escape(bool in_brackets) {
    const std::string_view next = take_character();
    const char letter = next.front();
    uses_categories_ |= is_one_of(letter, "pPsSdDwWbB");
    if (is_one_of(letter, "pP")) return fmt::format("\\{}{}", letter, property());
    if (letter == 'x' && rest_.find_first_of("{01234567") != 0)
      refuse("\\x for part of a character");
    if (letter == 'x') return fmt::format("\\x{}", take_braces());
    if (letter == 'u') return fmt::format("\\x{{{}}}", take(4));
    if (letter == 'v') return "\\x0b";
    if ((in_brackets && is_one_of(letter, "WH")) || is_one_of(letter, "CEGKMOQVXYgy")) {
      refuse(fmt::format("\\{} in this place", letter));
    }
    if (is_one_of(letter, "wWhH")) return shorthand(letter, in_brackets);
    if (is_one_of(letter, "bB") && !in_brackets) {
      return fmt::format("(?(?<={0})(?{1}{0})|(?{2}{0}))", shorthand('w', false),
                         letter == 'b' ? '!' : '=', letter == 'b' ? '=' : '!');
    }
    return fmt::format("\\{}", next);
  }

  static std::string shorthand(char letter, bool in_brackets) {
    const bool is_word = is_one_of(letter, "wW");
    const std::string_view members = is_word ? kWord : "0-9A-Fa-f";
    if (in_brackets) return std::string(members);
    return fmt::format("[{}{}{}]", is_one_of(letter, "WH") ? "^" : "", members,
                       is_word ? kLatin1Numbers : "");
  }

  // PCRE2's plain \p{Han} also takes the punctuation that Han shares with other scripts.
  std::string property() {
    const std::string_view braces = take_braces();
    if (braces.empty()) refuse("\\p without braces");
    const size_t name = braces.starts_with("{^") ? 2 : 1;
    std::string script = fmt::format("{}sc:{}", braces.substr(0, name), braces.substr(name));
    return Pcre::compiles("\\p" + script) ? script : std::string(braces);
  }

  std::string_view rest_;
  std::string out_;
  size_t atom_ = 0;             // Where in `out_` the last thing that can be repeated begins.
  std::vector<size_t> groups_;  // Where each open group begins.
  bool uses_categories_ = false;
};

// U+180E stopped being a space in Unicode 6.3, but PCRE2's \s still takes it.
const Pcre& misjudged_characters() {
  static const Pcre pattern(R"([\p{Cn}\x{180e}])");
  return pattern;
}

// The stand-in is the nearest character below of the same category, which is often of the same
// script too.
std::unordered_map<char32_t, std::string> choose_stand_ins() {
  constexpr char32_t kFirstOfThreeBytes = 0x800;
  constexpr char32_t kEndOfScripts = 0x40000;
  std::string assigned;
  for (char32_t code_point = kFirstOfThreeBytes; code_point < kEndOfScripts; ++code_point) {
    const bool is_surrogate = code_point >= 0xd800 && code_point < 0xe000;
    if (!is_surrogate && category(code_point) != kUnassigned) utf8::append(assigned, code_point);
  }

  std::unordered_map<char32_t, std::string> stand_ins;
  std::map<std::pair<Category, size_t>, std::string_view> nearest;
  const auto nearest_like = [&](Character character) -> std::string_view& {
    return nearest[{category(character.code_point), character.text.size()}];
  };
  const std::string_view text = assigned;
  size_t done = 0;
  misjudged_characters().find_all(text, [&](size_t begin, size_t end) {
    for_each_character(text.substr(done, begin - done),
                       [&](Character known) { nearest_like(known) = known.text; });
    const Character misjudged = first_character(text.substr(begin));
    if (const std::string_view like = nearest_like(misjudged); !like.empty()) {
      stand_ins.emplace(misjudged.code_point, like);
    }
    done = end;
  });
  return stand_ins;
}

}  // namespace

Translation translate_from_oniguruma(std::string_view expression) {
  return Translator(expression).run();
}

std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> changed;
  if (std::ranges::all_of(text, is_ascii)) return changed;
  misjudged_characters().find_all(text, [&](size_t begin, size_t end) {
    static const auto stand_ins = choose_stand_ins();
    const auto stand_in = stand_ins.find(first_character(text.substr(begin)).code_point);
    if (stand_in == stand_ins.end()) return;
    if (!changed) changed.emplace(text);
    changed->replace(begin, end - begin, stand_in->second);
  });
  return changed;
}

}  // namespace quire::text::tokenizer
