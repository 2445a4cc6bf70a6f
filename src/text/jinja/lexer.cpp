#include "text/jinja/lexer.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/jinja/fault.h"
#include "text/jinja/literals.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t kNowhere = std::string_view::npos;

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// The - or + that may follow an opening delimiter, or 0.
char sign_of(std::string_view tag) {
  return tag.size() > 2 && (tag[2] == '-' || tag[2] == '+') ? tag[2] : '\0';
}

std::string_view inside(std::string_view tag) { return tag.substr(sign_of(tag) != 0 ? 3 : 2); }

// If `text` starts with the delimiter, what follows it and the white space that it swallows.
std::optional<std::string_view> after_closing(std::string_view text, std::string_view delimiter) {
  const bool trims_line = delimiter != "}}";
  const bool strips = skip(text, "-");
  const bool keeps = !strips && trims_line && skip(text, "+");
  if (!skip(text, delimiter)) return std::nullopt;
  if (strips) return strip(text, Side::left);
  if (trims_line && !keeps) skip(text, "\n");
  return text;
}

// If `tag` is "{% word", what follows the word.
std::optional<std::string_view> after_word(std::string_view tag, std::string_view word) {
  std::string_view rest = strip(inside(tag), Side::left);
  return skip(rest, word) ? std::optional(strip(rest, Side::left)) : std::nullopt;
}

// Unlike other tags, this one keeps the newline after it.
std::optional<std::string_view> after_raw_tag(std::string_view tag) {
  std::optional<std::string_view> rest = after_word(tag, "raw");
  if (!rest || rest->starts_with('+')) return std::nullopt;
  return skip(*rest, "%}") ? rest : after_closing(*rest, "%}");
}

size_t find_opening(std::string_view text) {
  for (size_t at = text.find('{'); at != kNowhere && at + 1 < text.size();
       at = text.find('{', at + 1)) {
    if (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#') return at;
  }
  return text.size();
}

size_t symbol_size(std::string_view text) {
  for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
    if (text.starts_with(pair)) return 2;
  }
  return std::string_view("+-*/%~[](){}<>=.:|,;").find(text[0]) != kNowhere ? 1 : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  int line() const { return line_; }

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text(find_opening(rest_));
      if (rest_.starts_with("{{")) {
        read_code(Kind::output_begin, Kind::output_end, "}}");
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (rest_.starts_with("{%")) {
        read_tag();
      }
    }
    emit(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  void emit(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void continue_at(std::string_view rest) {
    line_ += static_cast<int>(std::count(rest_.data(), rest.data(), '\n'));
    rest_ = rest;
  }

  bool follows(char character) const {
    const size_t position = source_.size() - rest_.size();
    return position > 0 && source_[position - 1] == character;
  }

  // The tag after the text decides how much white space the text loses.
  void read_text(size_t size) {
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size);
    if (sign_of(tag) == '-') {
      text = strip(text, Side::right);
    } else if (!tag.empty() && sign_of(tag) != '+' && !tag.starts_with("{{")) {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || rest_.size() == source_.size() || follows('\n');
      if (starts_line && strip(text.substr(last_line), Side::left).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(Kind::text, text);
    continue_at(tag);
  }

  void skip_comment() {
    const std::string_view comment = inside(rest_);
    size_t end = comment.find("#}");
    if (end == kNowhere) throw Fault("a comment has no closing #}}");
    if (end > 0 && (comment[end - 1] == '-' || comment[end - 1] == '+')) --end;
    continue_at(*after_closing(comment.substr(end), "#}"));
  }

  void read_tag() {
    if (const std::optional<std::string_view> raw = after_raw_tag(rest_)) {
      continue_at(*raw);
      read_raw();
    } else {
      read_code(Kind::tag_begin, Kind::tag_end, "%}");
    }
  }

  void read_raw() {
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      const std::optional<std::string_view> closing = after_word(rest_.substr(at), "endraw");
      if (const auto rest = closing ? after_closing(*closing, "%}") : std::nullopt) {
        read_text(at);
        continue_at(*rest);
        return;
      }
    }
    throw Fault("'raw' has no 'endraw'");
  }

  void read_code(Kind begin, Kind end, std::string_view delimiter) {
    emit(begin, rest_.substr(0, 2));
    continue_at(strip(inside(rest_), Side::left));
    // Inside brackets, }} closes two dicts.
    for (int brackets = 0; !rest_.empty(); continue_at(strip(rest_, Side::left))) {
      if (const auto rest = brackets <= 0 ? after_closing(rest_, delimiter) : std::nullopt) {
        emit(end, delimiter);
        continue_at(*rest);
        return;
      }
      if (rest_[0] == '(' || rest_[0] == '[' || rest_[0] == '{') ++brackets;
      if (rest_[0] == ')' || rest_[0] == ']' || rest_[0] == '}') --brackets;
      read_token();
    }
  }

  void read_token() {
    if (const size_t size = string_size(rest_)) {
      emit(Kind::string, unescape(rest_.substr(1, size - 2)));
      continue_at(rest_.substr(size));
      return;
    }
    // After a dot, 0.1 is two indexes.
    const bool known = (!follows('.') && take(Kind::real, real_size(rest_))) ||
                       take(Kind::integer, integer_size(rest_)) ||
                       take(Kind::name, name_size(rest_)) || take(Kind::symbol, symbol_size(rest_));
    if (!known)
      throw Fault("unexpected character '{}'", rest_.substr(0, utf8::decode(rest_).length));
  }

  bool take(Kind kind, size_t size) {
    if (size == 0) return false;
    emit(kind, rest_.substr(0, size));
    rest_.remove_prefix(size);
    return true;
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, std::string_view origin) {
  std::string text = replace(replace(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  Lexer lexer(text);
  try {
    return lexer.run();
  } catch (const Fault& fault) {
    fail_at(origin, lexer.line(), fault);
  }
}

}  // namespace quire::text::jinja
