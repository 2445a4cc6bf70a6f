#include "text/tokenizer/model.h"

#include <fmt/core.h>

#include "text/tokenizer/bpe.h"

namespace quire::text::tokenizer {
namespace {

// Old files, GPT-2's among them, leave the type to be told from the fields.
std::string_view type_of(Node model) {
  if (model["type"]) return model["type"].string();
  if (model["vocab"].is_array()) return "Unigram";
  if (model["max_input_chars_per_word"]) return "WordPiece";
  return "BPE";
}

}  // namespace

std::unique_ptr<const Model> load_model(Node node) {
  if (!node) node.fail("is missing");
  const std::string_view type = type_of(node);
  if (type == "BPE") return std::make_unique<const Bpe>(node);
  node.fail(fmt::format("is of type \"{}\", which is not supported; only BPE is", type));
}

}  // namespace quire::text::tokenizer
