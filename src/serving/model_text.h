#pragma once

// `model` is a folder or a GGUF file. Each throws an Error that names the file at fault.

#include <filesystem>

#include "text/chat/files.h"
#include "text/tokenizer.h"

namespace quire::serving {

text::Tokenizer read_tokenizer(const std::filesystem::path& model);

text::ChatTemplateFiles read_chat_templates(const std::filesystem::path& model);

}  // namespace quire::serving
