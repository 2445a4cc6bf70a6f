#pragma once

// What the heads that draft from a model's hidden states share: EAGLE's, and those for multi-token
// prediction that come with a model.

#include "models/decoder.h"

namespace quire::models {

class Head : public Decoder {
 public:
  Head(const Blueprint& blueprint, std::string_view defaults, DecoderStyle style = {});

  // These two are the model's values, for every token. The ops that make the head's features of
  // them come before `next_token`, and run with the model.
  Value final_state();           // After the last norm.
  Value layer_input(int layer);  // One past the last layer has its output.
  int model_layers() const;

  // Its embedding, from a table of the head's own if there is one, and else from the model's.
  Value next_token(const std::optional<Scope>& own_table = {});

  // By the model's own head.
  Value logits(Value x);

  Model finish(Value features, Value carried, Value logits, std::vector<TokenId> vocabulary = {});

  // The usual end: the head's own last norm gives the next features, and the model's head the
  // logits.
  Model predict(Value features, const Scope& norm, Value x);

 private:
  const op::Normalize* input_norm(int layer) const;
  const op::Normalize& final_norm() const;
  Value last_output();
  Value checked(ValueId state);

  const Program& target_;
};

}  // namespace quire::models
