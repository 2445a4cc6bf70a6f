#include <algorithm>

#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/iteration.h"
#include "text/jinja/numbers.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

// What is made from markup is markup.
Value like(const Value& original, std::string_view text) {
  return String(std::string(text), original.string().is_markup());
}

std::vector<Value> like(const Value& original, const std::vector<std::string_view>& pieces) {
  std::vector<Value> result;
  result.reserve(pieces.size());
  for (const std::string_view piece : pieces) result.push_back(like(original, piece));
  return result;
}

// What is put into markup is escaped.
String insertion(const Value& subject, const Value& text) {
  return subject.string().is_markup() ? to_markup(text) : text.string();
}

std::optional<std::string_view> optional_text(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional(value.text());
}

template <std::string (*convert)(std::string_view)>
Value converted(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return like(subject, convert(subject.text()));
}

template <bool (*test)(std::string_view)>
Value text_is(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return test(subject.text());
}

template <bool (*test)(char32_t), bool if_empty = false>
bool all_are(std::string_view text) {
  return text.empty() ? if_empty : std::ranges::all_of(decode(text), test);
}

bool is_ascii(char32_t character) { return character < 0x80; }

template <Side side>
Value stripped(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", None()}});
  const std::string_view rest = strip(subject.text(), side, optional_text(characters));
  return rest.size() == subject.string().size() ? subject : like(subject, rest);
}

template <Side from>
Value pieces(const Value& subject, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", None()}, {"maxsplit", -1}});
  return like(subject, split(subject.text(), optional_text(separator), to_limit(limit), from));
}

Value lines(const Value& subject, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind({{"keepends", false}});
  return like(subject, split_lines(subject.text(), keep_ends.integer() != 0));
}

template <Side from>
Value partition(const Value& subject, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  std::vector<std::string_view> parts = split(subject.text(), separator.text(), 1, from);
  if (parts.size() == 2) {
    parts.insert(parts.begin() + 1, separator.text());
  } else {
    parts.insert(from == Side::left ? parts.end() : parts.begin(), 2, "");
  }
  return make_tuple(like(subject, parts));
}

// The part of a string between the optional `start` and `end` of a search.
struct Window {
  std::string_view text;
  size_t first_character;
};

std::optional<Window> window(const Value& subject, const Value& start, const Value& end) {
  const std::string_view text = subject.text();
  if (start.is_none() && end.is_none()) return Window{text, 0};
  const Integer size = subject.string().length();
  const auto resolve = [&](const Value& bound, Integer fallback) {
    if (bound.is_none()) return fallback;
    return std::max<Integer>(bound.integer() < 0 ? bound.integer() + size : bound.integer(), 0);
  };
  const Integer first = resolve(start, 0);
  const Integer last = std::min(resolve(end, size), size);
  if (first > last) return std::nullopt;
  return Window{text.substr(0, byte_offset(text, last)).substr(byte_offset(text, first)),
                static_cast<size_t>(first)};
}

std::array<Value, 3> search_arguments(const Arguments& arguments) {
  return arguments.bind({{"sub"}, {"start", None()}, {"end", None()}});
}

template <Side side>
bool has_affix(std::string_view text, std::string_view affix) {
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value is_bounded_by(const Value& subject, const Arguments& arguments) {
  const auto [affixes, start, end] = search_arguments(arguments);
  const std::optional<Window> part = window(subject, start, end);
  const Sequence* tuple = affixes.if_sequence(Sequence::Kind::tuple);
  for (const Value& affix : tuple != nullptr ? tuple->items() : std::span(&affixes, 1)) {
    spend(1);
    const std::string_view wanted = affix.text();
    if (part && has_affix<side>(part->text, wanted)) return true;
  }
  return false;
}

template <Side side>
Value without_affix(const Value& subject, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  const std::string_view text = subject.text();
  if (!has_affix<side>(text, affix.text())) return subject;
  const size_t size = affix.string().size();
  return like(subject, text.substr(side == Side::left ? size : 0, text.size() - size));
}

template <Side from, bool required>
Value position(const Value& subject, const Arguments& arguments) {
  const auto [sought, start, end] = search_arguments(arguments);
  const std::string_view needle = sought.text();
  if (const std::optional<Window> part = window(subject, start, end)) {
    const size_t at = from == Side::left ? find(part->text, needle) : find_last(part->text, needle);
    if (at != kUnlimited) return part->first_character + utf8::length(part->text.substr(0, at));
  }
  if (required) throw Fault("the substring is not found");
  return -1;
}

Value count(const Value& subject, const Arguments& arguments) {
  const auto [sought, start, end] = search_arguments(arguments);
  const std::string_view needle = sought.text();
  const std::optional<Window> part = window(subject, start, end);
  if (!part) return 0;
  return needle.empty() ? utf8::length(part->text) + 1 : split(part->text, needle).size() - 1;
}

Value replaced(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return like(subject, replace(subject.text(), old.text(), insertion(subject, replacement).text(),
                               to_limit(limit)));
}

Value join(const Value& subject, const Arguments& arguments) {
  std::string result;
  for (std::string_view before; const Value& item : collect(arguments.only("iterable"))) {
    append(result, std::exchange(before, subject.text()));
    append(result, insertion(subject, item).text());
  }
  return like(subject, result);
}

template <Side side>
Value padded(const Value& subject, const Arguments& arguments) {
  const auto [width, given] = arguments.bind({{"width"}, {"fillchar", " "}});
  const String fill = insertion(subject, given);
  if (fill.length() != 1) throw Fault("the fill must be one character");
  return like(subject, pad(subject.text(), to_count(width), side, fill.text()));
}

Value zero_filled(const Value& subject, const Arguments& arguments) {
  const size_t width = to_count(arguments.only("width"));
  const std::string_view text = subject.text();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  return like(subject, std::string(text.substr(0, sign)) +
                           pad(text.substr(sign), width - std::min(width, sign), Side::left, "0"));
}

Value formatted(const Value& subject, const Arguments& arguments) {
  if (subject.string().is_markup()) unsupported("formatting a string that is marked safe");
  return format_braces(subject.text(), arguments);
}

}  // namespace

const BuiltinTable& string_methods() {
  static const BuiltinTable table = {
      {"capitalize", converted<capitalize>},
      {"casefold", converted<fold_case>},
      {"center", padded<Side::both>},
      {"count", count},
      {"endswith", is_bounded_by<Side::right>},
      {"find", position<Side::left, false>},
      {"format", formatted},
      {"index", position<Side::left, true>},
      {"isalnum", text_is<all_are<is_alphanumeric>>},
      {"isalpha", text_is<all_are<is_letter>>},
      {"isascii", text_is<all_are<is_ascii, true>>},
      {"isdecimal", text_is<all_are<is_decimal>>},
      {"isdigit", text_is<all_are<is_digit>>},
      {"islower", text_is<is_lower>},
      {"isprintable", text_is<all_are<is_printable, true>>},
      {"isspace", text_is<all_are<is_space>>},
      {"istitle", text_is<is_title>},
      {"isupper", text_is<is_upper>},
      {"join", join},
      {"ljust", padded<Side::right>},
      {"lower", converted<to_lower>},
      {"lstrip", stripped<Side::left>},
      {"partition", partition<Side::left>},
      {"removeprefix", without_affix<Side::left>},
      {"removesuffix", without_affix<Side::right>},
      {"replace", replaced},
      {"rfind", position<Side::right, false>},
      {"rindex", position<Side::right, true>},
      {"rjust", padded<Side::left>},
      {"rpartition", partition<Side::right>},
      {"rsplit", pieces<Side::right>},
      {"rstrip", stripped<Side::right>},
      {"split", pieces<Side::left>},
      {"splitlines", lines},
      {"startswith", is_bounded_by<Side::left>},
      {"strip", stripped<Side::both>},
      {"swapcase", converted<swap_case>},
      {"title", converted<to_title>},
      {"upper", converted<to_upper>},
      {"zfill", zero_filled},
      {"encode", nullptr},
      {"expandtabs", nullptr},
      {"format_map", nullptr},
      {"isidentifier", nullptr},
      {"isnumeric", nullptr},
      {"maketrans", nullptr},
      {"translate", nullptr},
  };
  return table;
}

Value call_on_text(std::string_view method, const Value& subject, const Arguments& arguments) {
  return string_methods().at(method)(to_string(subject), arguments);
}

}  // namespace quire::text::jinja
