#include "text/jinja/arguments.h"

#include <algorithm>

namespace quire::text::jinja {
namespace {

class Function final : public Object {
 public:
  Function(std::function<Value(const Arguments&)> body, int depth)
      : Object(depth), body_(std::move(body)) {}

  const char* type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

}  // namespace

void Arguments::bind_into(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    throw Fault("expected at most {} arguments, got {}", parameters.size(), positional.size());
  }
  const auto remaining = parameters.subspan(positional.size());
  for (const Dict::Entry& given : keywords) {
    if (std::ranges::find(remaining, given.key.text(), &Parameter::name) == remaining.end()) {
      throw Fault("unexpected argument '{}'", given.key.text());
    }
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const Value* given = keyword(parameters[i].name);
    if (given == nullptr && !parameters[i].fallback) {
      throw Fault("missing argument '{}'", parameters[i].name);
    }
    values[i] = given != nullptr ? *given : *parameters[i].fallback;
  }
}

const Value* Arguments::keyword(std::string_view name) const {
  spend(keywords.size());
  for (const Dict::Entry& given : keywords) {
    if (given.key.text() == name) return &given.value;
  }
  return nullptr;
}

Value Arguments::keywords_as_dict() const {
  auto dict = std::make_shared<Dict>();
  for (const auto& [name, value] : keywords) dict->set(name, value);
  return dict;
}

Arguments Arguments::without_first(size_t count) const {
  return {{positional.begin() + count, positional.end()}, keywords};
}

int Arguments::depth_with(const Value& subject) const {
  int depth = std::max(depth_around({&subject, 1}), depth_around(positional));
  for (const Dict::Entry& given : keywords)
    depth = std::max(depth, depth_around({&given.value, 1}));
  return depth;
}

Value make_function(std::function<Value(const Arguments&)> body, int depth) {
  return {std::make_shared<Function>(std::move(body), depth)};
}

}  // namespace quire::text::jinja
