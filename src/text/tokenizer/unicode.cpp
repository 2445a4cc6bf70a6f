#include "text/tokenizer/unicode.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include <utf8proc.h>

#include "base/error.h"

namespace quire::text::tokenizer {
namespace {

static_assert(kUnassigned == Category{UTF8PROC_CATEGORY_CN});

struct Block {
  char32_t first;
  char32_t last;
  utf8proc_category_t category;
};

// The tokenizers library knows Unicode 16, and distributions ship a utf8proc that knows 15.
// These are the large blocks and the emoji that came between.
constexpr auto kRecentBlocks = std::to_array<Block>({
    {0x13460, 0x143fa, UTF8PROC_CATEGORY_LO},  // Egyptian Hieroglyphs Extended-A
    {0x1cc00, 0x1ccef, UTF8PROC_CATEGORY_SO},  // Symbols for Legacy Computing Supplement
    {0x1cd00, 0x1ceb3, UTF8PROC_CATEGORY_SO},
    {0x2ebf0, 0x2ee5d, UTF8PROC_CATEGORY_LO},  // CJK Unified Ideographs Extension I
});
constexpr std::u32string_view kRecentEmoji =
    U"\U0001fa89\U0001fa8f\U0001fabe\U0001fac6\U0001fadc\U0001fadf\U0001fae9";

bool in_categories(char32_t code_point, utf8proc_category_t first, utf8proc_category_t last) {
  const auto found = static_cast<utf8proc_category_t>(category(code_point));
  return found >= first && found <= last;
}

using Range = std::pair<char32_t, char32_t>;

// Unicode 8 has no punctuation, non-spacing mark or format character in these ranges.
constexpr auto kAfterUnicode8 = std::to_array<Range>({
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x870, 0x8e2},     {0x9fd, 0x9fe},
    {0xa76, 0xa76},     {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc04},
    {0xc3c, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},     {0xd00, 0xd00},
    {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x180f},   {0x1885, 0x1886},   {0x1abf, 0x1aff},   {0x1b4e, 0x1b4f},
    {0x1b7d, 0x1b7f},   {0x1df6, 0x1dfb},   {0x2e43, 0x2e7f},   {0xa82c, 0xa82c},
    {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},   {0x10d00, 0x10fff},
    {0x11070, 0x11074}, {0x110c2, 0x110c2}, {0x110cd, 0x110cd}, {0x111cf, 0x111cf},
    {0x1123e, 0x11241}, {0x1133b, 0x1133b}, {0x11380, 0x1147f}, {0x11660, 0x1166c},
    {0x116b9, 0x116b9}, {0x11800, 0x1184f}, {0x11900, 0x11fff}, {0x12ff1, 0x12ff2},
    {0x13430, 0x1345f}, {0x16100, 0x1613f}, {0x16d40, 0x16eff}, {0x16f4f, 0x16f4f},
    {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e7ff}, {0x1e900, 0x1e95f},
});

// Right only for those three kinds.
bool in_categories_of_unicode_8(char32_t code_point, utf8proc_category_t first,
                                utf8proc_category_t last) {
  // These have since changed category.
  if (code_point == 0x166d || code_point == 0x111c9) return last == UTF8PROC_CATEGORY_PO;
  if (code_point == 0x1734 || code_point == 0x1171e) return last == UTF8PROC_CATEGORY_MN;
  if (!in_categories(code_point, first, last)) return false;
  const auto range = std::ranges::lower_bound(kAfterUnicode8, code_point, {}, &Range::second);
  return range == kAfterUnicode8.end() || code_point < range->first;
}

using CodePoints = std::vector<utf8proc_int32_t>;

void decompose(std::string_view text, bool compatibility, CodePoints& out) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  for_each_character(text, [&](Character next) {
    std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the most.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code_point),
                                               parts.data(), parts.size(), options, nullptr);
    QUIRE_CHECK(count >= 0 && count <= std::ssize(parts));
    out.insert(out.end(), parts.begin(), parts.begin() + count);
  });
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(CodePoints& text) {
  const auto combining_class = [](utf8proc_int32_t code_point) {
    return utf8proc_get_property(code_point)->combining_class;
  };
  for (auto run = text.begin(); run != text.end();) {
    const auto end = std::ranges::find(run, text.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == text.end() ? end : end + 1;
  }
}

void compose(CodePoints& text) {
  // utf8proc takes this vowel for an empty final consonant, and drops it after a syllable.
  constexpr utf8proc_int32_t kHangulOYae = 0x11a7;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  auto kept = text.begin();
  for (auto run = text.begin(); run != text.end();) {
    const auto end = std::find(run + 1, text.end(), kHangulOYae);
    const auto count = utf8proc_normalize_utf32(&*run, end - run, kOptions);
    for (auto composed = run; composed != run + count; ++composed) *kept++ = *composed;
    run = end;
  }
  text.erase(kept, text.end());
}

}  // namespace

Category category(char32_t code_point) {
  const utf8proc_category_t known = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  if (known != UTF8PROC_CATEGORY_CN) return static_cast<Category>(known);
  for (const Block& block : kRecentBlocks) {
    if (code_point >= block.first && code_point <= block.last) {
      return static_cast<Category>(block.category);
    }
  }
  const bool is_emoji = kRecentEmoji.find(code_point) != std::u32string_view::npos;
  return is_emoji ? Category{UTF8PROC_CATEGORY_SO} : kUnassigned;
}

bool is_whitespace(char32_t code_point) {
  if (code_point < 0x80) return code_point == ' ' || (code_point >= '\t' && code_point <= '\r');
  return code_point == 0x85 ||
         in_categories(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_number(char32_t code_point) {
  if (code_point < 0x80) return code_point >= '0' && code_point <= '9';
  return in_categories(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t code_point) {
  return in_categories(code_point, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_punctuation(char32_t code_point) {
  if (code_point < 0x80) {
    const char32_t lower = code_point | 0x20;
    return code_point > ' ' && code_point <= '~' && !is_number(code_point) &&
           (lower < 'a' || lower > 'z');
  }
  return in_categories_of_unicode_8(code_point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_nonspacing_mark(char32_t code_point) {
  return code_point >= 0x80 &&
         in_categories_of_unicode_8(code_point, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool is_control(char32_t code_point) {
  return in_categories_of_unicode_8(code_point, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

std::string_view first_grapheme(std::string_view text) {
  if (text.size() > 1 && is_ascii(text[0]) && is_ascii(text[1])) {
    return text.substr(0, text.starts_with("\r\n") ? 2 : 1);
  }
  Character previous = first_character(text);
  size_t end = previous.text.size();
  for (utf8proc_int32_t state = 0; end < text.size(); end += previous.text.size()) {
    const Character next = first_character(text.substr(end));
    if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(previous.code_point),
                                         static_cast<utf8proc_int32_t>(next.code_point), &state)) {
      break;
    }
    previous = next;
  }
  return text.substr(0, end);
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_whitespace(first_character(text).code_point)) {
    text.remove_prefix(first_character(text).text.size());
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_whitespace(last_character(text).code_point)) {
    text.remove_suffix(last_character(text).text.size());
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  for_each_character(text, [&](Character next) {
    if (const char byte = next.text.front(); is_ascii(byte)) {
      lower += byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte | 0x20) : byte;
    } else if (next.text == "İ") {
      lower += "i\u0307";  // The only letter whose lower case is two characters.
    } else {
      utf8::append(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(next.code_point)));
    }
  });
  return lower;
}

std::string normalize(std::string_view text, NormalForm form) {
  using enum NormalForm;
  std::string normal;
  normal.reserve(text.size());
  CodePoints run;
  while (!text.empty()) {
    // ASCII is in every form already, but its last letter may take an accent that follows.
    auto start = std::ranges::find_if_not(text, is_ascii);
    const auto end = std::find_if(start, text.end(), is_ascii);
    if (start != text.begin()) --start;
    normal.append(text.begin(), start);

    run.clear();
    decompose({start, end}, form == nfkc || form == nfkd, run);
    order_marks(run);
    if (form == nfc || form == nfkc) compose(run);
    for (const utf8proc_int32_t code_point : run) utf8::append(normal, code_point);
    text = {end, text.end()};
  }
  return normal;
}

}  // namespace quire::text::tokenizer
