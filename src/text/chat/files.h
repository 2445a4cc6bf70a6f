#pragma once

// What a model folder holds for chat, read as transformers reads it.

#include <filesystem>
#include <map>
#include <string>

namespace quire::text {

struct TemplateSource {
  std::string text;
  std::string origin;  // For errors.
};

struct ChatTemplateFiles {
  static ChatTemplateFiles read(const std::filesystem::path& folder);

  std::map<std::string, TemplateSource> templates;  // A lone template is named "default".
  std::map<std::string, std::string> special_tokens;
};

}  // namespace quire::text
