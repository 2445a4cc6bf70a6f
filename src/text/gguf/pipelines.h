#pragma once

// The two kinds of tokenizer that are read from GGUF, in the terms of a tokenizer.json.

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/gguf/token_list.h"

namespace quire::text::gguf {

struct Pipeline {
  bool adds_bos = false;  // Unless the file says.
  bool ignores_merges = false;
  Json::array_t normalizers;
  Json pre_tokenizer;
  Json decoder;
  Json::array_t merges;
};

Pipeline byte_level_pipeline(const tokenizer::Document& metadata);
Pipeline sentencepiece_pipeline(const tokenizer::Document& metadata, const TokenList& tokens);

// For a value that asks for something which is not built.
[[noreturn]] void refuse(tokenizer::Node value);

}  // namespace quire::text::gguf
