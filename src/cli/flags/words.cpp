#include "cli/flags/words.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace quire::cli {
namespace {

// Python, and so vLLM, also reads "+8_192".
std::string plain_digits(std::string_view word) {
  std::string digits(trim(word));
  if (digits.starts_with('+')) digits.erase(0, 1);
  std::erase(digits, '_');
  return digits;
}

int64_t within(int64_t value, int64_t least, int64_t most) {
  if (value < least) throw Error("must be at least {}", least);
  if (value > most) throw Error("must be at most {}", most);
  return value;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

bool parse_switch(std::string_view word) {
  const std::string lower = lower_case(trim(word));
  if (lower == "true" || lower == "yes" || lower == "on" || lower == "1") return true;
  if (lower == "false" || lower == "no" || lower == "off" || lower == "0") return false;
  throw Error("must be true or false");
}

int64_t parse_integer(std::string_view word, int64_t least, int64_t most) {
  const auto value = to_number<int64_t>(plain_digits(word));
  if (!value) throw Error("must be an integer");
  return within(*value, least, most);
}

double parse_number(std::string_view word) {
  const auto value = to_number<double>(plain_digits(word));
  if (!value || !std::isfinite(*value)) throw Error("must be a number");
  return *value;
}

std::optional<int64_t> to_size(std::string_view word) {
  constexpr std::string_view kSuffixes = "kmgtKMGT";
  std::string digits(word);
  const size_t suffix = word.empty() ? std::string_view::npos : kSuffixes.find(word.back());
  if (suffix == std::string_view::npos) return to_number<int64_t>(digits);
  digits.pop_back();
  if (digits.find_first_of("0123456789") != 0) return std::nullopt;
  const size_t power = suffix % 4 + 1;

  if (suffix >= 4) {
    std::optional<int64_t> value = to_number<int64_t>(digits);
    if (value && __builtin_mul_overflow(*value, int64_t{1} << (10 * power), &*value)) value.reset();
    return value;
  }
  // The point moves by text, since 4.35 * 1000 in floating point is below 4350.
  const size_t point = std::min(digits.find('.'), digits.size());
  std::string fraction = digits.substr(std::min(point + 1, digits.size()));
  if (fraction.find_first_not_of("0123456789") != std::string::npos) return std::nullopt;
  fraction.resize(3 * power, '0');
  return to_number<int64_t>(digits.substr(0, point) + fraction);
}

int64_t parse_size(std::string_view word, int64_t least, int64_t most) {
  const auto value = to_size(plain_digits(word));
  if (!value) throw Error("must be a size such as 4096, 25.6k (times 1000) or 32K (times 1024)");
  return within(*value, least, most);
}

std::string join(std::span<const std::string> words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) {
    if (&word != words.data()) text += separator;
    text += word;
  }
  return text;
}

std::string suggest(std::string_view word, std::span<const std::string> known) {
  const std::string lower = lower_case(word.substr(0, 100));
  const auto distance = [&](const std::string& other) { return edit_distance(lower, other); };
  const auto best = std::ranges::min_element(known, {}, distance);
  if (best == known.end() || distance(*best) > std::max<size_t>(2, lower.size() / 3) ||
      distance(*best) >= lower.size() - 1) {
    return "";
  }
  return fmt::format("; did you mean {}?", *best);
}

}  // namespace quire::cli
