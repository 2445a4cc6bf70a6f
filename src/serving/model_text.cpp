#include "serving/model_text.h"

#include <nlohmann/json.hpp>

#include "hub/gguf.h"
#include "text/gguf/metadata.h"

namespace quire::serving {
namespace {

Json text_keys(const hub::Gguf& gguf) {
  Json keys = gguf.metadata("tokenizer.");
  keys["general.architecture"] = gguf.value("general.architecture");
  return keys;
}

}  // namespace

text::Tokenizer read_tokenizer(const std::filesystem::path& model) {
  if (!hub::is_gguf(model)) return text::Tokenizer(model);
  const hub::Gguf gguf(model);
  return text::gguf::read_tokenizer(gguf.name(), text_keys(gguf));
}

text::ChatTemplateFiles read_chat_templates(const std::filesystem::path& model) {
  if (!hub::is_gguf(model)) return text::ChatTemplateFiles::read(model);
  const hub::Gguf gguf(model);
  return text::gguf::read_chat_templates(gguf.name(), text_keys(gguf));
}

}  // namespace quire::serving
