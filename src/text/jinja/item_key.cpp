#include "text/jinja/item_key.h"

#include <algorithm>
#include <numeric>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/comparison.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

std::vector<Value> read_path(const Value& attribute) {
  if (attribute.is_none()) return {};
  if (!attribute.if_string()) return {attribute};
  std::vector<Value> path;
  for (const std::string_view part : split(attribute.text(), ".")) {
    const bool index = !part.empty() && part.find_first_not_of("0123456789") == kUnlimited;
    path.push_back(index ? Value(*parse_integer(part, 10)) : Value(part));
  }
  return path;
}

}  // namespace

ItemKey::ItemKey(const Value& attribute, bool case_sensitive, Value fallback)
    : path_(read_path(attribute)),
      case_sensitive_(case_sensitive),
      fallback_(std::move(fallback)) {}

Value ItemKey::operator()(Value item) const {
  spend(1 + path_.items().size());
  for (const Value& part : path_.items()) {
    item = get_item(item, part);
    if (item.is_undefined() && !fallback_.is_none()) item = fallback_;
  }
  return case_sensitive_ || !item.if_string() ? item : call_on_text("lower", item, {});
}

std::vector<Value> sorted_by(std::span<const Value> items,
                             const std::function<Value(const Value&)>& key, bool reverse) {
  std::vector<Value> keys;
  keys.reserve(items.size());
  for (const Value& item : items) keys.push_back(key(item));
  std::vector<size_t> positions(items.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, [&](size_t a, size_t b) {
    return order(keys[reverse ? b : a], keys[reverse ? a : b]) < 0;
  });
  std::vector<Value> result;
  result.reserve(items.size());
  for (const size_t position : positions) result.push_back(items[position]);
  return result;
}

}  // namespace quire::text::jinja
