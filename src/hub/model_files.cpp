#include "hub/model_files.h"

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kExtension = ".safetensors";

bool is_adapter(std::string_view name) { return name.starts_with("adapter_model"); }

// Mistral ships a second copy of its weights, under other tensor names.
bool is_consolidated(std::string_view name) { return name.starts_with("consolidated"); }

bool holds_weights(std::string_view name) {
  return name.ends_with(kExtension) && name.find('/') == std::string_view::npos &&
         !name.starts_with('.') && !is_adapter(name) && !is_consolidated(name);
}

// For "model-00002-of-00003.safetensors", all three shards. For any other name, that name.
FileNames with_sibling_shards(const std::string& name) {
  constexpr size_t kDigits = 5;
  const size_t of = name.rfind("-of-");
  if (of == std::string::npos || of < kDigits) return {name};
  const std::string_view total = std::string_view(name).substr(of + 4, kDigits);
  int count = 0;
  std::from_chars(total.data(), total.data() + total.size(), count);
  FileNames shards;
  for (int shard = 1; shard <= count; ++shard) {
    shards.insert(fmt::format("{}{:05}{}", name.substr(0, of - kDigits), shard, name.substr(of)));
  }
  return shards.contains(name) ? shards : FileNames{name};
}

std::string explain_no_weights(const FileNames& files) {
  for (const std::string& name : files) {
    if (is_adapter(name)) return name + " is an adapter, which needs its base model";
    if (is_consolidated(name)) return name + " is in Mistral's own format, which is not supported";
    if (name.ends_with(".gguf")) return name + " is in GGUF format, which is not supported";
    if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      return name + " is a pickle, which could run code; convert it to safetensors";
    }
  }
  return fmt::format("it has neither {} nor {}", kSingleFile, kWeightIndex);
}

}  // namespace

bool stays_inside(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos) return false;
  const fs::path path(name);
  return path.is_relative() && std::none_of(path.begin(), path.end(), [](const fs::path& part) {
           return part == ".." || part.empty();
         });
}

FileNames list_folder(const fs::path& folder) {
  FileNames names;
  std::error_code fault;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, fault)) {
    names.insert(entry.path().filename().string());
  }
  if (fault) throw Error("cannot read the folder {}: {}", folder.string(), fault.message());
  return names;
}

bool is_text_file(std::string_view name) {
  static const FileNames kNames{
      "config.json",           "generation_config.json",  "tokenizer.json",
      "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
      "chat_template.jinja",   "chat_template.json"};
  return kNames.contains(name) ||
         (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"));
}

// As in transformers, a single file wins: an index beside it is left from an earlier save.
bool uses_weight_index(const FileNames& files) {
  return files.contains(kWeightIndex) && !files.contains(kSingleFile);
}

WeightFiles read_weight_index(const fs::path& index) {
  const Json document = read_json(index);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    throw Error("{} has no \"weight_map\" of tensors to files", index.string());
  }
  WeightFiles weights;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || !stays_inside(shard.get_ref<const std::string&>())) {
      throw Error("{} puts tensor {:.200} in {:.200}, which is not a file of the model's folder",
                  index.string(), tensor, dump_json(shard));
    }
    const std::string name = fs::path(shard.get<std::string>()).lexically_normal().string();
    weights.shards.insert(name);
    weights.shard_of.emplace(tensor, name);
  }
  return weights;
}

WeightFiles find_unindexed_weights(const FileNames& files, std::string_view model) {
  if (files.contains(kSingleFile)) return {.shards = {std::string(kSingleFile)}};
  WeightFiles weights;
  for (const std::string& name : files) {
    if (holds_weights(name) && !weights.shards.contains(name)) {
      weights.shards.merge(with_sibling_shards(name));
    }
  }
  if (weights.shards.empty()) {
    throw Error("{} has no safetensors weights: {}", model, explain_no_weights(files));
  }
  return weights;
}

}  // namespace quire::hub
