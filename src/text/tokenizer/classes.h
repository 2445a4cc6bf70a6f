#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// The classes of transformers that can make a tokenizer from a bare vocabulary.
enum class TokenizerClass { gpt2, qwen2, roberta, bert, xlm_roberta };

inline constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

// `name` is a tokenizer_class or a model_type.
std::optional<TokenizerClass> find_class(std::string_view name);

// The spelling of "eos_token" or the like when the files are silent. Empty if there is none.
std::string_view default_token(TokenizerClass kind, std::string_view name);

// What the class builds from tokenizer_config.json, in the form of a tokenizer.json with no
// vocabulary and no post-processor.
std::string pipeline_of(TokenizerClass kind, Node config, std::string_view unknown_token);

}  // namespace quire::text::tokenizer
