#include "text/jinja/globals.h"

#include <chrono>
#include <ctime>

#include "base/utf8.h"
#include "text/jinja/arguments.h"
#include "text/jinja/iteration.h"
#include "text/jinja/printing.h"
#include "text/jinja/refusal.h"

namespace quire::text::jinja {
namespace {

constexpr int kMaxRange = 100'000;  // The limit of Jinja's sandbox.
constexpr size_t kMaxTimeFormat = 4096;

Value range(const Arguments& arguments) {
  auto [start, stop, step] = arguments.bind({{"start"}, {"stop", 0}, {"step", 1}});
  if (!arguments.keywords.empty()) throw Fault("range takes no keyword arguments");
  if (arguments.positional.size() == 1) std::swap(start, stop);
  const Integer stride = step.integer();
  if (stride == 0) throw Fault("the step of a range is zero");
  const Integer count =
      (stop.integer() - start.integer() + stride + (stride > 0 ? -1 : 1)) / stride;
  if (count > kMaxRange) throw Fault("a range has more than {} items", kMaxRange);
  std::vector<Value> items;
  items.reserve(std::max<Integer>(count, 0));
  for (Integer i = 0; i < count; ++i) items.emplace_back(start.integer() + i * stride);
  return Sequence(std::move(items), Sequence::Kind::range);
}

Value dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw Fault("expected at most one positional argument");
  auto result = std::make_shared<Dict>();
  for (const Value& source : arguments.positional) {
    source.require_defined();
    const Value pairs = source.if_dict() ? dict_view(source.dict(), Sequence::Kind::items) : source;
    for (const Value& item : collect(pairs)) {
      const std::vector<Value> pair = unpack(item, 2);
      result->set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.keywords) result->set(name, value);
  return result;
}

Value make_namespace(const Arguments& arguments, Namespaces& namespaces) {
  const Value attributes = dict(arguments);
  const std::shared_ptr<Namespace> result = namespaces.make();
  for (const auto& [name, value] : attributes.dict().entries()) result->set(name, value);
  return {result};
}

Value joiner(const Arguments& arguments) {
  const auto call = [separator = arguments.bind({{"sep", ", "}})[0],
                     used = std::make_shared<bool>()](const Arguments& none) {
    none.expect_none();
    return std::exchange(*used, true) ? separator : Value("");
  };
  return make_function(call, arguments.depth_with(None()));
}

class Cycler final : public Object {
 public:
  explicit Cycler(const Sequence& items) : Object(items.depth()), items_(items) {}

  const char* type_name() const override { return "Cycler"; }

  std::optional<Value> attribute(const String& name) override {
    if (name.text() == "current") return current();
    if (name.text() == "items") return items_;
    if (name.text() == "pos") return position_;
    if (name.text() != "next" && name.text() != "reset") return std::nullopt;
    const auto call = [this, owner = shared_from_this(), name](const Arguments& arguments) {
      arguments.expect_none();
      return name.text() == "next" ? advance() : reset();
    };
    return make_function(call, depth() + 1);
  }

 private:
  const Value& current() const { return items_.items()[position_]; }

  Value advance() {
    Value item = current();
    position_ = (position_ + 1) % items_.items().size();
    return item;
  }

  Value reset() {
    position_ = 0;
    return None();
  }

  Sequence items_;
  size_t position_ = 0;
};

Value cycler(const Arguments& arguments) {
  if (arguments.positional.empty() || !arguments.keywords.empty()) {
    throw Fault("a cycler takes one or more items");
  }
  return {std::make_shared<Cycler>(Sequence(arguments.positional, Sequence::Kind::tuple))};
}

Value raise_exception(const Arguments& arguments) {
  throw Refusal("{}", to_text(arguments.only("message")));
}

// Python fills in %f itself, and knows no time zone for datetime.now().
std::string without_python_directives(std::string_view format, int64_t microseconds) {
  std::string result;
  for (size_t i = 0; i < format.size(); ++i) {
    const std::string_view directive = format.substr(i, format[i] == '%' ? 2 : 1);
    i += directive.size() - 1;
    if (directive == "%f") {
      result += fmt::format("{:06}", microseconds);
    } else if (directive != "%z" && directive != "%Z") {
      result += directive;
    }
  }
  return result;
}

Value strftime_now(const Arguments& arguments) {
  const Value given = arguments.only("format");
  if (given.text().size() > kMaxTimeFormat) throw Fault("the format of a time is too long");
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  const int64_t microseconds = now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000;
  // The leading space tells an empty result from one that did not fit.
  const std::string format = ' ' + without_python_directives(given.text(), microseconds);
  std::string text(256 + 16 * format.size(), '\0');
  spend(text.size());
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  if (text.empty()) throw Fault("the formatted time is too long");
  return utf8::repair(text.substr(1));
}

}  // namespace

Value find_global(const String& name, Namespaces& namespaces) {
  static const std::unordered_map<std::string_view, Value (*)(const Arguments&)> functions = {
      {"cycler", cycler},
      {"dict", dict},
      {"joiner", joiner},
      {"lipsum", [](const Arguments&) -> Value { unsupported("lipsum"); }},
      {"raise_exception", raise_exception},
      {"range", range},
      {"strftime_now", strftime_now},
  };
  if (name.text() == "namespace") {
    return make_function(
        [&](const Arguments& arguments) { return make_namespace(arguments, namespaces); });
  }
  const auto found = functions.find(name.text());
  return found != functions.end() ? make_function(found->second) : Value(Undefined{name});
}

}  // namespace quire::text::jinja
