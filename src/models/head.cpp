#include "models/head.h"

#include <algorithm>

#include "base/error.h"

namespace quire::models {
namespace {

template <typename Kind>
const Kind& writer_of(const Program& program, ValueId value) {
  const std::vector<const Kind*> all = program.all<Kind>();
  const auto found = std::ranges::find(all, value, &Kind::out);
  if (found == all.end()) throw Error("a draft head cannot read this family's hidden states");
  return **found;
}

}  // namespace

Head::Head(const Blueprint& blueprint, std::string_view defaults, DecoderStyle style)
    : Decoder(blueprint, defaults, style), target_(*blueprint.target) {
  if (vocab_size() != target_.vocab_size()) {
    config().refuse("vocab_size", fmt::format("the model's is {}", target_.vocab_size()));
  }
}

Value Head::checked(ValueId state) {
  const int width = target_[state].width;
  const char* key = config().has("target_hidden_size") ? "target_hidden_size" : "hidden_size";
  if (config().count(key) != width) config().refuse(key, fmt::format("the model's is {}", width));
  return {&program(), state};
}

const op::Normalize& Head::final_norm() const {
  return writer_of<op::Normalize>(target_, writer_of<op::Linear>(target_, target_.result).in);
}

Value Head::last_output() {
  return checked(writer_of<op::SelectOutputs>(target_, final_norm().in).in);
}

Value Head::final_state() { return normalize(last_output(), final_norm().norm); }

const op::Normalize* Head::input_norm(int layer) const {
  const std::string ending = fmt::format("layers.{}.input_layernorm.weight", layer);
  for (const op::Normalize* op : target_.all<op::Normalize>()) {
    if (op->norm.scale && target_[*op->norm.scale].name.ends_with(ending)) return op;
  }
  return nullptr;
}

int Head::model_layers() const {
  int count = 0;
  while (input_norm(count) != nullptr) ++count;
  return count;
}

Value Head::layer_input(int layer) {
  if (const op::Normalize* norm = input_norm(layer)) return checked(norm->in);
  const int count = model_layers();
  if (layer > 0 && layer == count) return last_output();
  throw Error("the draft head reads the input of layer {}, and the model has {} such layers", layer,
              count);
}

Value Head::next_token(const std::optional<Scope>& own_table) {
  const WeightId table = own_table && weights().has((*own_table / "weight").name())
                             ? own_table->embedding(vocab_size(), hidden_size())
                             : target_.all<op::Embed>().front()->table;
  if (program()[table].columns != hidden_size())
    config().refuse("hidden_size",
                    "the head has no embeddings, and the model's are of another size");
  const Value embedded = quire::embed(program(), table);
  std::get<op::Embed>(program().ops.back()).ahead = 1;
  return embedded;
}

// A cap on the logits does not change which is the largest.
Value Head::logits(Value x) {
  const WeightId table = writer_of<op::Linear>(target_, target_.result).projections[0].weight;
  if (target_[table].columns != x.width())
    config().refuse("hidden_size", "the head has no lm_head, and the model's is of another size");
  return linear(x, table, {});
}

Model Head::finish(Value features, Value carried, Value logits, std::vector<TokenId> vocabulary) {
  if (features.width() != carried.width())
    config().refuse("hidden_size", fmt::format("the model's is {}", features.width()));
  program().drafter = {.logits = logits.id,
                       .vocabulary = std::move(vocabulary),
                       .head = Drafter::Head{features.id, carried.id}};
  return Decoder::finish(logits);
}

Model Head::predict(Value features, const Scope& norm, Value x) {
  const Value carried = rms_norm(norm, pool(x));
  return finish(features, carried, logits(carried));
}

}  // namespace quire::models
