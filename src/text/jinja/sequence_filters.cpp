#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/comparison.h"
#include "text/jinja/item_key.h"
#include "text/jinja/iteration.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

// These filters give a generator, and do nothing until it is read.
template <Generator (*start)(const Value&, const Arguments&)>
Value lazily(const Value& subject, const Arguments& arguments) {
  const size_t held = (arguments.positional.size() + 2 * arguments.keywords.size()) * sizeof(Value);
  return make_iterator(arguments.depth_with(subject),
                       [subject, arguments, reservation = std::make_shared<Reservation>(2 * held)] {
                         return start(subject, arguments);
                       });
}

Generator nothing() { return iterate(Value()); }

// Gives what `convert` makes of each item, and skips those of which it makes nothing.
Generator transform(const Value& iterable, std::function<std::optional<Value>(Value)> convert) {
  return [next = iterate(iterable), convert = std::move(convert)]() -> std::optional<Value> {
    while (std::optional<Value> item = next()) {
      if (std::optional<Value> result = convert(std::move(*item))) return result;
    }
    return std::nullopt;
  };
}

// The first argument names a filter or a test, and the others are for it.
std::function<Value(const Value&)> named_builtin(const Arguments& arguments, std::string_view kind,
                                                 Builtin (*find)(std::string_view)) {
  if (arguments.positional.empty()) throw Fault("the name of a {} is missing", kind);
  const Value& name = arguments.positional[0];
  return [name, kind, builtin = find(name.text()),
          rest = arguments.without_first(1)](const Value& item) {
    if (builtin == nullptr) throw Fault("there is no {} named '{}'", kind, name.text());
    const Nesting nesting;
    return builtin(item, rest);
  };
}

Generator map(const Value& subject, const Arguments& arguments) {
  if (!subject.truth()) return nothing();
  if (!arguments.positional.empty() || arguments.keyword("attribute") == nullptr) {
    return transform(subject, named_builtin(arguments, "filter", find_filter));
  }
  const auto [attribute, fallback] = arguments.bind({{"attribute"}, {"default", None()}});
  return transform(subject, ItemKey(attribute, true, fallback));
}

template <bool wanted, bool by_attribute>
Generator select(const Value& subject, const Arguments& arguments) {
  if (!subject.truth()) return nothing();
  if (by_attribute && arguments.positional.empty()) throw Fault("the attribute's name is missing");
  const ItemKey key(by_attribute ? arguments.positional[0] : Value(None()));
  const Arguments rest = arguments.without_first(by_attribute ? 1 : 0);
  const auto test = rest.positional.empty() ? nullptr : named_builtin(rest, "test", find_test);
  return transform(subject, [key, test](const Value& item) {
    const bool passes = (test ? test(key(item)) : key(item)).truth();
    return passes == wanted ? std::optional(item) : std::nullopt;
  });
}

Generator unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, attribute] =
      arguments.bind({{"case_sensitive", false}, {"attribute", None()}});
  return transform(subject, [key = ItemKey(attribute, case_sensitive.truth()),
                             seen = std::make_shared<Dict>()](const Value& item) {
    const size_t before = seen->entries().size();
    seen->set(key(item), None());
    return seen->entries().size() > before ? std::optional(item) : std::nullopt;
  });
}

Generator items(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is_undefined()) return nothing();
  return iterate(dict_view(subject.dict(), Sequence::Kind::items));
}

size_t positive_count(const Value& count) {
  if (!count.is_integer() || count.integer() <= 0)
    unsupported("a count that is not a positive integer");
  check_item_count(to_count(count));
  return to_count(count);
}

Generator batch(const Value& subject, const Arguments& arguments) {
  const auto [count, filler] = arguments.bind({{"linecount"}, {"fill_with", None()}});
  return [next = iterate(subject), size = positive_count(count),
          fill = filler]() -> std::optional<Value> {
    std::vector<Value> row = take(next, size);
    if (row.empty()) return std::nullopt;
    if (!fill.is_none()) row.resize(size, fill);
    return row;
  };
}

Generator slice(const Value& subject, const Arguments& arguments) {
  const auto [count, filler] = arguments.bind({{"slices"}, {"fill_with", None()}});
  const size_t columns = positive_count(count);
  const std::vector<Value> all = collect(subject);
  std::vector<Value> result;
  for (auto start = all.begin(); result.size() < columns;) {
    const bool longer = result.size() < all.size() % columns;
    const auto end = start + static_cast<ptrdiff_t>(all.size() / columns + (longer ? 1 : 0));
    std::vector<Value> column(std::exchange(start, end), end);
    if (!longer && !filler.is_none()) column.push_back(filler);
    result.emplace_back(std::move(column));
  }
  return iterate(result);
}

Value first(const Value& subject) { return iterate(subject)().value_or(Value()); }

Value last(const Value& subject) {
  if (length(subject) == 0) return {};
  if (subject.if_string()) return get_item(subject, -1);
  return subject.if_sequence() ? subject.if_sequence()->items().back()
                               : subject.dict().entries().back().key;
}

Value reverse(const Value& subject) {
  if (subject.if_string()) return get_slice(subject, None(), None(), -1);
  std::vector<Value> all = collect(subject);
  std::ranges::reverse(all);
  Value list = std::move(all);
  if (subject.if_object()) return list;
  return make_iterator(depth_around({&list, 1}), [list] { return iterate(list); });
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [given, attribute] = arguments.bind({{"d", ""}, {"attribute", None()}});
  const std::string separator = to_text(given);
  const ItemKey key(attribute);
  std::string result;
  for (std::string_view before; const Value& item : collect(subject)) {
    append(result, std::exchange(before, separator));
    append(result, to_string(key(item)).text());
  }
  return result;
}

Value sum(const Value& subject, const Arguments& arguments) {
  auto [attribute, total] = arguments.bind({{"attribute", None()}, {"start", 0}});
  if (total.if_string()) throw Fault("strings cannot be summed");
  const ItemKey key(attribute);
  for (const Value& item : collect(subject)) total = add(total, key(item));
  return total;
}

template <bool largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, attribute] =
      arguments.bind({{"case_sensitive", false}, {"attribute", None()}});
  const ItemKey key(attribute, case_sensitive.truth());
  Value best;
  for (std::optional<Value> best_key; const Value& item : collect(subject)) {
    const Value item_key = key(item);
    if (!best_key || (largest ? order(item_key, *best_key) > 0 : order(item_key, *best_key) < 0)) {
      best = item;
      best_key = item_key;
    }
  }
  return best;
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [reversed, case_sensitive, attribute] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None()}});
  std::vector<ItemKey> keys;
  if (attribute.if_string()) {
    for (const auto name : split(attribute.text(), ","))
      keys.emplace_back(name, case_sensitive.truth());
  } else {
    keys.emplace_back(attribute, case_sensitive.truth());
  }
  const auto all_keys = [&](const Value& item) {
    std::vector<Value> values;
    values.reserve(keys.size());
    for (const ItemKey& key : keys) values.push_back(key(item));
    return Value(std::move(values));
  };
  return sorted_by(collect(subject), all_keys, reversed.integer() != 0);
}

Value sort_dict(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, reversed] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.text() != "key" && by.text() != "value") throw Fault("dictsort sorts by key or by value");
  return sorted_by(collect(dict_view(subject.dict(), Sequence::Kind::items)),
                   ItemKey(by.text() == "key" ? 0 : 1, case_sensitive.truth()),
                   reversed.integer() != 0);
}

Value group_by(const Value& subject, const Arguments& arguments) {
  const auto [attribute, fallback, case_sensitive] =
      arguments.bind({{"attribute"}, {"default", None()}, {"case_sensitive", false}});
  const ItemKey key(attribute, case_sensitive.truth(), fallback);
  const ItemKey label(attribute, true, fallback);
  const std::vector<Value> all = sorted_by(collect(subject), key);
  std::vector<Value> groups;
  for (auto start = all.begin(); start != all.end();) {
    const Value shared = key(*start);
    const auto end = std::find_if(start + 1, all.end(),
                                  [&](const Value& item) { return !equal(key(item), shared); });
    groups.emplace_back(
        Sequence({label(*start), std::vector<Value>(start, end)}, Sequence::Kind::group));
    start = end;
  }
  return groups;
}

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable table = {
      {"batch", lazily<batch>},
      {"count", without_arguments<length>},
      {"dictsort", sort_dict},
      {"first", without_arguments<first>},
      {"groupby", group_by},
      {"items", lazily<items>},
      {"join", join},
      {"last", without_arguments<last>},
      {"length", without_arguments<length>},
      {"list", without_arguments<collect>},
      {"map", lazily<map>},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", lazily<select<false, false>>},
      {"rejectattr", lazily<select<false, true>>},
      {"reverse", without_arguments<reverse>},
      {"select", lazily<select<true, false>>},
      {"selectattr", lazily<select<true, true>>},
      {"slice", lazily<slice>},
      {"sort", sort},
      {"sum", sum},
      {"unique", lazily<unique>},
  };
  return table;
}

}  // namespace quire::text::jinja
