#include "models/tensor_names.h"

#include <algorithm>
#include <array>

namespace quire::models {

std::vector<std::string> spellings(std::string_view name) {
  const std::string whole(name);
  std::vector names{whole, "language_model." + whole};
  for (const std::string_view body : {"model.", "transformer.", "backbone.", "bert.", "roberta."}) {
    if (!name.starts_with(body)) continue;
    // A model saved without its head, and the text part of a multimodal one.
    for (const char* start :
         {"", "model.language_model.", "language_model.", "model.text_model."}) {
      names.push_back(start + whole.substr(body.size()));
    }
  }
  // TensorFlow's names, which the first BERT checkpoints keep.
  const char* old = name.ends_with("LayerNorm.weight") ? "gamma"
                    : name.ends_with("LayerNorm.bias") ? "beta"
                                                       : nullptr;
  for (size_t i = 0, count = names.size(); old != nullptr && i < count; ++i) {
    names.push_back(names[i].substr(0, names[i].rfind('.') + 1) + old);
  }
  return names;
}

bool is_head_weight(std::string_view name) {
  return std::ranges::count(spellings("lm_head.weight"), name) > 0 || name == "proj_out.weight";
}

bool is_known_spare(std::string_view name) {
  constexpr std::array kParts{// Buffers that follow from the config.
                              ".rotary_emb.", ".position_ids.", ".attn.bias.", ".attn.masked_bias.",
                              // Heads for training, and for drafting.
                              ".cls.", ".pooler.", ".mtp.", ".t2d.", ".d2t.",
                              // Encoders of images and sound.
                              ".vision_tower.", ".visual.", ".multi_modal_projector.",
                              ".embed_vision.", ".audio_tower.", ".embed_audio.", ".image_newline.",
                              ".vision_model.", ".connector."};
  const std::string dotted = "." + std::string(name) + ".";
  return std::ranges::any_of(
      kParts, [&](const char* part) { return dotted.find(part) != std::string::npos; });
}

}  // namespace quire::models
