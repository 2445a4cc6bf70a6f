#include "text/jinja/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
constexpr size_t kMaxPrecision = 2000;

bool is_digit_of(char character, int base) {
  return kDigits.substr(0, base).find(character) != std::string_view::npos;
}

struct Numeral {
  bool negative;
  std::string body;  // In lower-case ASCII. Anything else has become '?'.
};

Numeral read_numeral(std::string_view text) {
  text = strip(text, Side::both);
  Numeral numeral{.negative = text.starts_with('-')};
  if (numeral.negative || text.starts_with('+')) text.remove_prefix(1);
  for (const char32_t character : decode(text)) {
    if (character < 0x80) {
      numeral.body += static_cast<char>(std::tolower(static_cast<int>(character)));
    } else {
      const std::optional<int> digit = decimal_value(character);
      numeral.body += digit ? kDigits[*digit] : '?';
    }
  }
  return numeral;
}

// An underscore may stand between two digits.
std::string without_underscores(std::string_view text, int base) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separates = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                           is_digit_of(text[i - 1], base) && is_digit_of(text[i + 1], base);
    if (!separates) result += text[i];
  }
  return result;
}

int base_of_prefix(std::string_view text) {
  if (text.starts_with("0x")) return 16;
  if (text.starts_with("0o")) return 8;
  return text.starts_with("0b") ? 2 : 0;
}

std::string shortest(double number, std::chars_format format) {
  std::array<char, 48> buffer{};
  return {buffer.data(),
          std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr};
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  Numeral numeral = read_numeral(text);
  const int prefixed = base_of_prefix(numeral.body);
  if (prefixed != 0 && (base == 0 || base == prefixed)) {
    numeral.body.erase(0, numeral.body[2] == '_' ? 3 : 2);
    base = prefixed;
  }
  if (base == 0) base = 10;
  const std::string digits = without_underscores(numeral.body, base);
  uint64_t magnitude = 0;
  const char* end = digits.data() + digits.size();
  const std::from_chars_result read = std::from_chars(digits.data(), end, magnitude, base);
  if (digits.empty() || read.ptr != end) return std::nullopt;
  if (read.ec != std::errc()) unsupported("an integer beyond 64 bits");
  return numeral.negative ? -Integer{magnitude} : Integer{magnitude};
}

std::optional<double> parse_float(std::string_view text) {
  const Numeral numeral = read_numeral(text);
  const std::string body = without_underscores(numeral.body, 10);
  // strtod also reads hexadecimal, a second sign and more.
  const bool decimal = body.find_first_not_of("0123456789.e+-") == std::string::npos &&
                       body.find_first_of("0123456789.") == 0;
  if (!decimal && body != "inf" && body != "infinity" && body != "nan") return std::nullopt;
  char* end = nullptr;
  const double magnitude = std::strtod(body.c_str(), &end);
  if (end != body.data() + body.size()) return std::nullopt;
  return numeral.negative ? -magnitude : magnitude;
}

Integer to_integer(double number) {
  if (!std::isfinite(number)) throw Fault("{} is not an integer", float_text(number));
  if (std::abs(number) >= 0x1p64) unsupported("an integer beyond 64 bits");
  return static_cast<Integer>(number);
}

std::string integer_digits(Integer integer, int base) {
  const auto magnitude = static_cast<uint64_t>(integer < 0 ? -integer : integer);
  std::array<char, 64> buffer{};
  return {buffer.data(),
          std::to_chars(buffer.data(), buffer.data() + buffer.size(), magnitude, base).ptr};
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  spend(4);
  const double magnitude = std::abs(number);
  if (magnitude >= 1e16 || (magnitude < 1e-4 && magnitude != 0)) {
    return shortest(number, std::chars_format::scientific);
  }
  const std::string text = shortest(number, std::chars_format::fixed);
  return text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string float_text(double number, char conversion, size_t precision, bool alternate) {
  if (precision > kMaxPrecision) throw Fault("a precision is more than {} digits", kMaxPrecision);
  const std::string format = std::string(alternate ? "%#.*" : "%.*") + conversion;
  std::string text(precision + 320, '\0');  // The largest double has 309 digits.
  spend(text.size());
  text.resize(
      std::snprintf(text.data(), text.size(), format.c_str(), static_cast<int>(precision), number));
  return text;
}

size_t to_count(const Value& integer) { return std::max<Integer>(integer.integer(), 0); }

size_t to_limit(const Value& integer) {
  return integer.integer() < 0 ? kUnlimited : to_count(integer);
}

}  // namespace quire::text::jinja
