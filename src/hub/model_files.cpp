#include "hub/model_files.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr std::string_view kSingleTorchFile = "pytorch_model.bin";
constexpr std::string_view kTorchIndex = "pytorch_model.bin.index.json";

bool is_adapter(std::string_view name) { return name.starts_with("adapter_model"); }

// Mistral ships a second copy of its weights, under other tensor names.
bool is_consolidated(std::string_view name) { return name.starts_with("consolidated"); }

bool is_training_state(std::string_view name) {
  return name.starts_with("optimizer") || name.starts_with("scheduler") ||
         name.starts_with("rng_state") || name.starts_with("training_args");
}

bool is_safetensors_shard(std::string_view name) {
  return name.ends_with(".safetensors") && name.find('/') == std::string_view::npos &&
         !name.starts_with('.') && !is_adapter(name) && !is_consolidated(name) &&
         !is_training_state(name);
}

// Training leaves many other .bin files, so only the names that transformers gives will do.
bool is_torch_shard(std::string_view name) {
  return name.starts_with("pytorch_model-") && name.ends_with(".bin") &&
         name.find("-of-") != std::string_view::npos && name.find('/') == std::string_view::npos;
}

// Whether this is the config.json in a folder such as 1_Pooling.
bool is_module_config(std::string_view name) {
  const size_t digits = name.find_first_not_of("0123456789");
  return name.ends_with("/config.json") && std::ranges::count(name, '/') == 1 && digits > 0 &&
         name[digits] == '_' && std::isalpha(static_cast<unsigned char>(name[digits + 1])) != 0;
}

FileNames find_shards(const FileNames& files, bool (*is_shard)(std::string_view)) {
  FileNames shards;
  for (const std::string& name : files) {
    if (is_shard(name) && !shards.contains(name)) shards.merge(with_sibling_shards(name));
  }
  return shards;
}

std::string explain_no_weights(const FileNames& files) {
  for (const std::string& name : files) {
    if (is_adapter(name)) return name + " is an adapter, which needs its base model";
    if (is_consolidated(name)) return name + " is in Mistral's own format, which is not supported";
  }
  return fmt::format("it has neither {} nor {}, nor an index of shards", kSingleFile,
                     kSingleTorchFile);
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

bool is_text_file(std::string_view name) {
  static const FileNames kNames{
      "config.json",           "generation_config.json",  "tokenizer.json",
      "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
      "chat_template.jinja",   "chat_template.json"};
  return kNames.contains(name) ||
         (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"));
}

FileNames find_extra_text(const FileNames& files) {
  static const FileNames kVocabulary{"vocab.json", "merges.txt", "vocab.txt"};
  static const FileNames kSettings{"modules.json",
                                   "sentence_bert_config.json",
                                   "config_sentence_transformers.json",
                                   "preprocessor_config.json",
                                   "processor_config.json",
                                   "video_preprocessor_config.json"};
  const bool has_tokenizer = files.contains("tokenizer.json");
  FileNames extra;
  for (const std::string& name : files) {
    if (kSettings.contains(name) || is_module_config(name) ||
        (!has_tokenizer && kVocabulary.contains(name))) {
      extra.insert(name);
    }
  }
  for (const QuantizerFile& file : kQuantizerFiles) {
    if (files.contains(file.name)) extra.emplace(file.name);
  }
  return extra;
}

FileNames find_module_weights(const FileNames& files) {
  FileNames weights;
  if (!files.contains("modules.json")) return weights;
  for (const std::string& name : files) {
    if (!is_module_config(name) || name.starts_with("0_")) continue;
    const std::string folder = name.substr(0, name.find('/') + 1);
    for (const std::string_view file : {kSingleFile, kSingleTorchFile}) {
      if (const auto found = files.find(folder + std::string(file)); found != files.end()) {
        weights.insert(*found);
        break;
      }
    }
  }
  return weights;
}

bool is_torch_file(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth");
}

// As in transformers, safetensors win, and then a single file: an index beside it is left from an
// earlier save. So is a safetensors index that has only PyTorch's files beside it.
std::optional<std::string> find_weight_index(const FileNames& files) {
  if (files.contains(kSingleFile)) return std::nullopt;
  if (std::ranges::none_of(files, is_safetensors_shard)) {
    if (files.contains(kSingleTorchFile)) return std::nullopt;
    if (files.contains(kTorchIndex)) return std::string(kTorchIndex);
  }
  return files.contains(kIndex) ? std::optional<std::string>(kIndex) : std::nullopt;
}

bool has_weights(const FileNames& files) {
  return files.contains(kSingleTorchFile) || std::ranges::any_of(files, is_safetensors_shard) ||
         std::ranges::any_of(files, is_torch_shard) || find_weight_index(files);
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
  FileNames shards = find_shards(files, is_safetensors_shard);
  if (shards.empty() && files.contains(kSingleTorchFile)) shards.emplace(kSingleTorchFile);
  if (shards.empty()) shards = find_shards(files, is_torch_shard);
  if (shards.empty())
    throw Error("{} has no weights to load: {}", model, explain_no_weights(files));
  return {.shards = std::move(shards)};
}

}  // namespace quire::hub
