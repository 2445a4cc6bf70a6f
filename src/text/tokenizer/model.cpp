#include "text/tokenizer/model.h"

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_piece.h"

namespace quire::text::tokenizer {

// Old files, GPT-2's among them, leave the type to be told from the fields.
std::string_view type_of_model(Node options) {
  if (!options) options.fail("is missing");
  if (options["type"]) return options["type"].string();
  if (options["vocab"].is_array()) return "Unigram";
  if (options["max_input_chars_per_word"]) return "WordPiece";
  return "BPE";
}

std::unique_ptr<const Model> load_model(const ModelSource& source) {
  const std::string_view type = type_of_model(source.options);
  if (type == "BPE") return std::make_unique<const Bpe>(source);
  if (type == "WordPiece") return std::make_unique<const WordPiece>(source);
  if (type == "Unigram") return std::make_unique<const Unigram>(source);
  source.options["type"].unsupported();
}

}  // namespace quire::text::tokenizer
