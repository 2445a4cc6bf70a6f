#pragma once

#include <filesystem>
#include <string>

namespace quire::hub {

struct ModelReference {
  std::string name;  // A folder, or a repository of the Hugging Face Hub.
  std::string revision = "main";
  std::filesystem::path cache;  // Empty takes the Hugging Face cache.
  std::string token;            // Empty takes the one that Hugging Face's tools would.
};

enum class Files {
  text,  // Configs, tokenizer and chat templates.
  all,   // Weights too.
};

// The folder that holds the model's files, downloading those that are missing.
std::filesystem::path resolve(const ModelReference& model, Files files);

}  // namespace quire::hub
