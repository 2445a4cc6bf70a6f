#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace quire::hub {

struct ModelReference {
  // A folder, a GGUF file, or a repository of the Hugging Face Hub. Among GGUF files, ":Q4_K_M" or
  // "/FILE.gguf" after the name chooses.
  std::string name;
  std::string revision = "main";
  std::filesystem::path cache;  // Empty takes the Hugging Face cache.
  std::string token;            // Empty takes the one that Hugging Face's tools would.
  // Called often while the model is downloaded or loaded, from any thread. To give up, it throws
  // something other than an Error.
  std::function<void()> interrupt;
};

enum class Files {
  text,     // Configs, tokenizer and chat templates.
  all,      // Weights too.
  gguf,     // A GGUF file, even if there are other weights.
  adapter,  // What PEFT saves.
};

// Sees a folder's text files before any weights are downloaded, and throws to refuse them.
using Inspection = std::function<void(const std::filesystem::path&)>;

// The folder that holds the model's files, downloading those that are missing. A model in GGUF
// format is all in one file, or in parts of one, and its path is that of the file.
std::filesystem::path resolve(const ModelReference& model, Files files,
                              const Inspection& inspect = {});

}  // namespace quire::hub
