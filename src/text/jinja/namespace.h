#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

// The only value that a template can change.
class Namespace final : public Object {
 public:
  const char* type_name() const override { return "Namespace"; }
  std::optional<Value> attribute(const String& name) override;
  std::string repr() const override;

  void set(const Value& name, Value value);
  void clear() { attributes_->clear(); }

 private:
  std::shared_ptr<Dict> attributes_ = std::make_shared<Dict>();
};

// Namespaces can form cycles and long chains, so all those of a rendering are freed together.
class Namespaces {
 public:
  Namespaces() = default;
  Namespaces(const Namespaces&) = delete;
  ~Namespaces();

  std::shared_ptr<Namespace> make();

 private:
  std::vector<std::shared_ptr<Namespace>> all_;
};

}  // namespace quire::text::jinja
