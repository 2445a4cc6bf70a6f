#pragma once

#include <filesystem>
#include <functional>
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

// Sees a folder's text files before any weights are downloaded, and throws to refuse them.
using Inspection = std::function<void(const std::filesystem::path&)>;

// The folder that holds the model's files, downloading those that are missing.
std::filesystem::path resolve(const ModelReference& model, Files files,
                              const Inspection& inspect = {});

}  // namespace quire::hub
