#include "text/tokenizer/normalizer.h"

#include <string_view>

#include "text/tokenizer/bert_normalizer.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

using Step = Normalizer::Step;

Step rewrite(std::string (*change)(std::string_view)) {
  return [change](Passage& passage) { passage.text = change(passage.text); };
}

template <typename Rules>
Step follow(Rules rules) {
  return [rules = std::move(rules)](Passage& passage) { passage.text = rules.apply(passage.text); };
}

Step to_form(NormalForm form) {
  return [form](Passage& passage) { passage.text = normalize(passage.text, form); };
}

Step replace(Pattern pattern, std::string_view content) {
  return [pattern = std::move(pattern), content = std::string(content)](Passage& passage) {
    passage.text = replace_all(passage.text, pattern, content);
  };
}

Step prepend(std::string_view prefix) {
  return [prefix = std::string(prefix)](Passage& passage) {
    if (!passage.text.empty()) passage.text.insert(0, prefix);
  };
}

Step strip(bool left, bool right) {
  return [left, right](Passage& passage) {
    const std::string_view rest = left ? trim_start(passage.text) : passage.text;
    passage.starts_input &= rest.size() == passage.text.size();
    passage.text = std::string(right ? trim_end(rest) : rest);
  };
}

// SentencePiece's cleaning for machine translation.
std::string clean_for_nmt(std::string_view text) {
  static const Pattern controls = regex(R"([\x01-\x08\x0b\x0e-\x1f\x7f\x{8f}\x{9f}])");
  static const Pattern spaces =
      regex(R"([\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}])");
  return replace_all(replace_all(text, controls, ""), spaces, " ");
}

Step load_step(Node node) {
  const std::string_view type = node["type"].string();
  if (type == "NFC") return to_form(NormalForm::nfc);
  if (type == "NFD") return to_form(NormalForm::nfd);
  if (type == "NFKC") return to_form(NormalForm::nfkc);
  if (type == "NFKD") return to_form(NormalForm::nfkd);
  if (type == "Lowercase") return rewrite(lowercase);
  if (type == "BertNormalizer") return follow(BertNormalizer(node));
  if (type == "Precompiled") return follow(CharacterMap(node["precompiled_charsmap"]));
  if (type == "Nmt") return rewrite(clean_for_nmt);
  if (type == "ByteLevel") return rewrite(spell_bytes);
  if (type == "Prepend") return prepend(node["prepend"].string());
  if (type == "Replace") return replace(load_pattern(node["pattern"]), node["content"].string());
  if (type == "Strip") return strip(node["strip_left"].boolean(), node["strip_right"].boolean());
  if (type == "StripAccents") return replace(each_character(is_mark), "");
  node["type"].unsupported();
}

}  // namespace

Normalizer::Normalizer(Node node) {
  for (const Node step : steps_of(node, "normalizers")) steps_.push_back(load_step(step));
}

Passage Normalizer::operator()(Passage passage) const {
  const size_t size = passage.text.size();
  for (const Step& step : steps_) {
    step(passage);
    check_growth(size, passage.text.size());
  }
  return passage;
}

}  // namespace quire::text::tokenizer
