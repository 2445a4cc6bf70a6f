#include "text/jinja/namespace.h"

#include "text/jinja/printing.h"

namespace quire::text::jinja {

std::optional<Value> Namespace::attribute(const String& name) {
  const Value* value = attributes_->find(name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::string Namespace::repr() const { return "<Namespace " + jinja::repr(attributes_) + ">"; }

void Namespace::set(const Value& name, Value value) {
  if (name.if_string() && name.text().starts_with('_')) {
    throw Fault("a namespace cannot hold '{}', which starts with an underscore", name.text());
  }
  attributes_->set(name, std::move(value));
}

Namespaces::~Namespaces() {
  for (const std::shared_ptr<Namespace>& each : all_) each->clear();
}

std::shared_ptr<Namespace> Namespaces::make() {
  return all_.emplace_back(std::make_shared<Namespace>());
}

}  // namespace quire::text::jinja
