#include "cli/flags/values.h"

#include <algorithm>

#include "base/strings.h"
#include "cli/flags/json_words.h"

namespace quire::cli {
namespace {

Value any_toggle(std::string fallback, std::function<void(bool)> store) {
  return {Shape::toggle, "", std::move(fallback),
          [store = std::move(store)](const Words& words) { store(parse_switch(words.front())); }};
}

bool same_setting(const std::string& a, const std::string& b) {
  const auto number = to_number<double>(a);
  return lower_case(a) == lower_case(b) || (number && number == to_number<double>(b));
}

bool asks_for_nothing(Shape shape, const Words& neutral, const Words& given) {
  if (given.empty() || given.front().empty()) return true;
  if (shape == Shape::toggle) return !parse_switch(given.front());
  if (shape == Shape::json) return parse_json_object(given.front()) == "{}";
  return std::ranges::any_of(neutral,
                             [&](const auto& word) { return same_setting(word, given[0]); });
}

}  // namespace

Value word(std::string placeholder, std::string fallback,
           std::function<void(const std::string&)> store) {
  return {Shape::word, std::move(placeholder), std::move(fallback),
          [store = std::move(store)](const Words& words) { store(words.front()); }};
}

Value toggle(bool& target) {
  return any_toggle(target ? "on" : "", [&target](bool on) { target = on; });
}

Value toggle(std::optional<bool>& target) {
  return any_toggle("", [&target](bool on) { target = on; });
}

Value inverse_toggle(bool& target) {
  return any_toggle(target ? "" : "on", [&target](bool on) { target = !on; });
}

Value any_text(std::string& target, std::string placeholder) {
  return word(std::move(placeholder), target,
              [&target](const std::string& given) { target = given; });
}

Value any_text(std::optional<std::string>& target, std::string placeholder) {
  return word(std::move(placeholder), "", [&target](const std::string& given) { target = given; });
}

Value list(Words& target, std::string placeholder) {
  return {Shape::words, std::move(placeholder) + "...", join(target, " "),
          [&target](const Words& words) {
            if (words.empty() || std::ranges::count(words, "") > 0)
              throw Error("must not be empty");
            target = words;
          }};
}

Value json_object(std::string& target) {
  return {Shape::json, "JSON", target,
          [&target](const Words& words) { target = parse_json_object(words.front()); }};
}

Value one_of(Words names, std::string fallback, std::function<void(size_t)> store) {
  std::string placeholder = join(names, "|");
  return word(std::move(placeholder), std::move(fallback),
              [names = std::move(names), store = std::move(store)](const std::string& given) {
                const auto found = std::ranges::find(names, lower_case(trim(given)));
                if (found == names.end())
                  throw Error("is not supported; use one of {}", join(names, ", "));
                store(found - names.begin());
              });
}

Value secret(Value value) {
  value.secret = true;
  return value;
}

Value ignored(Shape shape) {
  return {shape, "", "", [](const Words&) {}, Support::ignored};
}

Value missing(Shape shape, Words neutral) {
  std::string accepted = join(neutral, " or ");
  return {shape, "", accepted,
          [shape, accepted, neutral = std::move(neutral)](const Words& given) {
            if (asks_for_nothing(shape, neutral, given)) return;
            throw Error("is not supported yet{}{}", accepted.empty() ? "" : "; it must be ",
                        accepted);
          },
          Support::missing};
}

}  // namespace quire::cli
