#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/iteration.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

Value lower(const Value& subject) { return call_on_text("lower", subject, {}); }
Value upper(const Value& subject) { return call_on_text("upper", subject, {}); }
Value capitalized(const Value& subject) { return call_on_text("capitalize", subject, {}); }
Value safe(const Value& subject) { return to_string(subject).as_markup(true); }
Value force_escape(const Value& subject) { return to_markup(to_string(subject).as_markup(false)); }

Value trim(const Value& subject, const Arguments& arguments) {
  return call_on_text("strip", subject, arguments);
}

Value center(const Value& subject, const Arguments& arguments) {
  const auto [width] = arguments.bind({{"width", 80}});
  return call_on_text("center", subject, {{width}});
}

Value replaced(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({{"old"}, {"new"}, {"count", None()}});
  return replace(to_string(subject).text(), to_text(old), to_text(replacement),
                 count.is_none() ? kUnlimited : to_limit(count));
}

Value formatted(const Value& subject, const Arguments& arguments) {
  if (arguments.keywords.empty()) {
    return format_percent(to_string(subject), make_tuple(arguments.positional));
  }
  if (!arguments.positional.empty()) throw Fault("format takes values or keywords, not both");
  return format_percent(to_string(subject), arguments.keywords_as_dict());
}

// Unlike str.title, this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& subject) {
  const auto separates = [](char32_t character) {
    return is_space(character) || std::u32string_view(U"-({[<").find(character) != kUnlimited;
  };
  const std::u32string text = decode(to_text(subject));
  std::string result;
  for (auto start = text.begin(); start != text.end();) {
    const auto end = separates(*start) ? start + 1 : std::find_if(start, text.end(), separates);
    append(result, to_upper(encode({start, start + 1})) + to_lower(encode({start + 1, end})));
    start = end;
  }
  return result;
}

Value indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const String margin = width.if_string() ? width.string() : String(repeat(" ", to_count(width)));
  if (margin.is_markup()) unsupported("an indent that is marked safe");
  const std::string text = std::string(subject.text()) + '\n';
  const std::vector<std::string_view> lines = split_lines(text);
  std::string result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result += '\n';
    if (i == 0 ? first.truth() : blank.truth() || !lines[i].empty()) append(result, margin.text());
    append(result, lines[i]);
  }
  return String(std::move(result), subject.string().is_markup());
}

Value truncate(const Value& subject, const Arguments& arguments) {
  const auto [limit, kill_words, end, given_leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", None()}});
  const Integer leeway = given_leeway.is_none() ? 5 : given_leeway.integer();
  const Integer room = limit.integer() - length(end);
  if (room < 0 || leeway < 0) throw Fault("truncate needs room for its ending");
  if (length(subject) <= limit.integer() + leeway) return subject;
  const String kept = subject.string().substring(0, room);
  const size_t cut = kill_words.truth() ? kUnlimited : kept.text().rfind(' ');
  return add(String(std::string(kept.text().substr(0, cut)), kept.is_markup()), end);
}

Value word_count(const Value& subject) {
  size_t count = 0;
  for (bool in_word = false; const char32_t character : decode(to_text(subject))) {
    const bool was_in_word = std::exchange(in_word, is_alphanumeric(character) || character == '_');
    if (in_word && !was_in_word) ++count;
  }
  return count;
}

std::string quote_for_url(const Value& value, bool in_query) {
  const std::string_view plain = in_query ? "_.-~" : "_.-~/";
  std::string result;
  for (const char byte : to_text(value)) {
    const auto code = static_cast<unsigned char>(byte);
    if ((code < 0x80 && is_alphanumeric(code)) || plain.find(byte) != kUnlimited) {
      append(result, {&byte, 1});
    } else {
      append(result, in_query && byte == ' ' ? "+" : fmt::format("%{:02X}", code));
    }
  }
  return result;
}

Value url_encode(const Value& subject) {
  if (subject.if_string() || !is_iterable(subject)) return quote_for_url(subject, false);
  const Value pairs =
      subject.if_dict() ? dict_view(subject.dict(), Sequence::Kind::items) : subject;
  std::string query;
  for (const Value& item : collect(pairs)) {
    const std::vector<Value> pair = unpack(item, 2);
    if (!query.empty()) query += '&';
    append(query, quote_for_url(pair[0], true) + '=' + quote_for_url(pair[1], true));
  }
  return query;
}

Value xml_attributes(const Value& subject, const Arguments& arguments) {
  const auto [leading_space] = arguments.bind({{"autospace", true}});
  std::string result;
  for (const auto& [name, value] : subject.dict().entries()) {
    spend(1);
    if (value.is_none() || value.is_undefined()) continue;
    if (name.text().find_first_of(" \t\n\r\f\v/>=") != kUnlimited) {
      throw Fault("an attribute's name has a character that XML forbids");
    }
    if (leading_space.truth() || !result.empty()) result += ' ';
    append(result, fmt::format("{}=\"{}\"", to_markup(name).text(), to_markup(value).text()));
  }
  return result;
}

}  // namespace

const BuiltinTable& text_filters() {
  static const BuiltinTable table = {
      {"capitalize", without_arguments<capitalized>},
      {"center", center},
      {"e", without_arguments<to_markup>},
      {"escape", without_arguments<to_markup>},
      {"forceescape", without_arguments<force_escape>},
      {"format", formatted},
      {"indent", indent},
      {"lower", without_arguments<lower>},
      {"replace", replaced},
      {"safe", without_arguments<safe>},
      {"string", without_arguments<to_string>},
      {"title", without_arguments<title>},
      {"trim", trim},
      {"truncate", truncate},
      {"upper", without_arguments<upper>},
      {"urlencode", without_arguments<url_encode>},
      {"wordcount", without_arguments<word_count>},
      {"xmlattr", xml_attributes},
  };
  return table;
}

}  // namespace quire::text::jinja
