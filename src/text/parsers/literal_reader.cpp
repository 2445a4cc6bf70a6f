#include "text/parsers/literal_reader.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/utf8.h"

namespace quire::text::parsers {
namespace {

using Status = LiteralReader::Status;

constexpr size_t kMaxDepth = 128;

bool is_one_of(char byte, std::string_view set) { return set.find(byte) != std::string_view::npos; }

bool is_word_byte(char byte) { return !is_space(byte) && !is_one_of(byte, "{}[]()<>,:=\"'"); }

// The longer of two that begin alike comes first.
std::span<const std::string_view> quotes_of(Notation notation) {
  static constexpr std::array<std::string_view, 5> kAll{kGemmaQuote, R"(""")", "'''", "'", "\""};
  const std::span all(kAll);
  if (notation == Notation::gemma) return all.first(1);
  return notation == Notation::python ? all.subspan(1) : all.last(1);
}

bool is_json_number(std::string_view word) {
  const auto skip = [&](std::string_view set) {
    const bool found = !word.empty() && is_one_of(word.front(), set);
    if (found) word.remove_prefix(1);
    return found;
  };
  const auto skip_digits = [&] {
    const size_t before = word.size();
    word.remove_prefix(std::min(word.find_first_not_of("0123456789"), before));
    return word.size() < before;
  };
  skip("-");
  if (!skip("0") && !skip_digits()) return false;
  if (skip(".") && !skip_digits()) return false;
  if (!skip("eE")) return word.empty();
  skip("+-");
  return skip_digits() && word.empty();
}

std::optional<std::string> json_of_word(std::string word, Notation notation) {
  if (word == "true" || word == "false" || word == "null" || is_json_number(word)) return word;
  if (notation == Notation::json) return std::nullopt;
  if (word == "True" || word == "False") return lower_case(word);
  if (word == "None") return "null";
  std::erase(word, '_');
  if (word.starts_with('+')) word.erase(0, 1);
  if (is_json_number(word)) return word;
  const std::optional<double> number = to_number<double>(word);
  if (!number || !std::isfinite(*number)) return std::nullopt;
  return fmt::format("{}", *number);
}

// The character that Python means by these digits after a backslash.
std::optional<char32_t> code_point_of(std::string_view digits, int base) {
  uint32_t code = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, fault] = std::from_chars(digits.data(), end, code, base);
  const bool is_character = code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  if (fault != std::errc() || stop != end || !is_character) return std::nullopt;
  return code;
}

}  // namespace

Status LiteralReader::read(Unread& input, std::string& out) {
  if (!quote_.empty()) return read_string(input, out);
  if (is_word_byte(input.text.front())) {
    word_ += input.take(1);
    return Status::reading;
  }
  if (!word_.empty()) return end_word(out);
  for (const std::string_view quote : quotes_of(notation_)) {
    if (input.may_show(quote)) return Status::waiting;
    if (!input.shows(quote)) continue;
    if (!begin_item(out)) return Status::fault;
    input.take(quote.size());
    quote_ = quote;
    out += '"';
    return Status::reading;
  }
  return read_punctuation(input, out);
}

Status LiteralReader::read_string(Unread& input, std::string& out) {
  if (input.may_show(quote_)) return Status::waiting;
  if (input.shows(quote_)) {
    input.take(std::exchange(quote_, {}).size());
    out += '"';
    return end_item();
  }
  if (input.shows("\\") && notation_ != Notation::gemma) return read_escape(input, out);
  append_escaped(out, input.take(1));
  return Status::reading;
}

Status LiteralReader::read_escape(Unread& input, std::string& out) const {
  if (input.text.size() < 2) return input.is_final ? Status::fault : Status::waiting;
  const bool is_json = notation_ == Notation::json;
  if (is_one_of(input.text[1], "\"\\bfnrtu") || (is_json && input.text[1] == '/')) {
    out += input.take(2);
    return Status::reading;
  }
  return is_json ? Status::fault : read_python_escape(input, out);
}

// One that JSON does not have.
Status LiteralReader::read_python_escape(Unread& input, std::string& out) const {
  constexpr std::string_view kOctal = "01234567";
  const char kind = input.text[1];
  std::string character;
  size_t length = 2;
  if (kind == 'x' || kind == 'U' || is_one_of(kind, kOctal)) {
    length = kind == 'U' ? 10 : 4;
    if (input.text.size() < length && !input.is_final) return Status::waiting;
    const bool is_octal = is_one_of(kind, kOctal);
    std::string_view digits = input.text.substr(0, length).substr(is_octal ? 1 : 2);
    if (is_octal) {
      digits = digits.substr(0, digits.find_first_not_of(kOctal));
      length = 1 + digits.size();
    }
    const std::optional<char32_t> code = code_point_of(digits, is_octal ? 8 : 16);
    if (!code) return Status::fault;
    utf8::append(character, *code);
  } else if (const size_t at = std::string_view("'av").find(kind); at != std::string_view::npos) {
    character = "'\a\v"[at];
  } else if (kind != '\n') {
    character = '\\';
    length = 1;
  }
  input.take(length);
  append_escaped(out, character);
  return Status::reading;
}

Status LiteralReader::read_punctuation(Unread& input, std::string& out) {
  const char byte = input.text.front();
  const bool is_json = notation_ == Notation::json;
  Status status = Status::reading;
  if (is_space(byte)) {
    if (is_json && !closers_.empty()) separator_ += byte;
  } else if (byte == ',' && next_ == Next::comma) {
    separator_ += is_json ? "," : ", ";
    next_ = in_object() ? Next::key : Next::value;
  } else if (byte == (in_call() ? '=' : ':') && next_ == Next::colon) {
    separator_ += is_json ? ":" : ": ";
    next_ = Next::value;
  } else if (is_one_of(byte, notation_ == Notation::python ? "{[(" : "{[")) {
    status = open(byte, out);
  } else {
    status = close(byte, out);
  }
  if (status != Status::fault) input.take(1);
  return status;
}

Status LiteralReader::end_word(std::string& out) {
  std::optional<std::string> json;
  if (next_ != Next::key) {
    json = json_of_word(word_, notation_);
  } else if (notation_ != Notation::json) {
    append_escaped(json.emplace("\""), word_);
    *json += '"';
  }
  word_.clear();
  if (!json || !begin_item(out)) return Status::fault;
  out += *json;
  return end_item();
}

Status LiteralReader::open(char bracket, std::string& out) {
  if (next_ != Next::value || closers_.size() == kMaxDepth) return Status::fault;
  begin_item(out);
  closers_ += "}])"[std::string_view("{[(").find(bracket)];
  out += in_object() ? '{' : '[';
  next_ = in_object() ? Next::key : Next::value;
  return Status::reading;
}

Status LiteralReader::close(char bracket, std::string& out) {
  if (!closers_.ends_with(bracket)) return Status::fault;
  if (next_ != Next::comma && next_ != (in_object() ? Next::key : Next::value)) {
    return Status::fault;
  }
  if (separator_.find(',') == std::string::npos) {
    out += separator_;
  } else if (notation_ == Notation::json) {
    return Status::fault;
  }
  separator_.clear();
  out += in_object() ? '}' : ']';
  closers_.pop_back();
  next_ = Next::value;
  return end_item();
}

bool LiteralReader::begin_item(std::string& out) {
  if (next_ != Next::key && next_ != Next::value) return false;
  has_content_ |= next_ == Next::value && !closers_.empty();
  out += std::exchange(separator_, {});
  return true;
}

Status LiteralReader::end_item() {
  next_ = next_ == Next::key ? Next::colon : Next::comma;
  return closers_.empty() ? Status::done : Status::reading;
}

bool LiteralReader::in_call() const { return closers_ == ")"; }

bool LiteralReader::in_object() const { return closers_.ends_with('}') || in_call(); }

void append_escaped(std::string& out, std::string_view text) {
  for (const char byte : text) {
    if (const size_t at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
      out += {'\\', "\"\\nrt"[at]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      out += byte;
    }
  }
}

}  // namespace quire::text::parsers
