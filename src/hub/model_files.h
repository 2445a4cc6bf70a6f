#pragma once

// Which files make up a model. The same rules serve a folder and a repository of the Hub.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace quire::hub {

using FileNames = std::set<std::string, std::less<>>;

// Whether `name`, joined to a folder, names something inside that folder.
bool stays_inside(std::string_view name);

// The names of a folder's entries, without those of its subfolders.
FileNames list_folder(const std::filesystem::path& folder);

// For "model-00002-of-00003.safetensors", all three shards. For any other name, that name.
FileNames with_sibling_shards(const std::string& name);

// Whether Quire reads this file for the model's settings, tokenizer or chat templates.
bool is_text_file(std::string_view name);

// Older versions of these quantizers describe their work only in a file of their own.
struct QuantizerFile {
  std::string_view name;
  std::string_view method;
};

inline constexpr QuantizerFile kQuantizerFiles[] = {{"hf_quant_config.json", "modelopt"},
                                                    {"quantize_config.json", "gptq"},
                                                    {"quant_config.json", "awq"}};

// The text files that only some uses of a model need: a vocabulary that stands in for
// tokenizer.json, and the settings of quantizers, of processors and of sentence-transformers.
FileNames find_extra_text(const FileNames& files);

// The weights of sentence-transformers' modules after the model itself, such as 2_Dense.
FileNames find_module_weights(const FileNames& files);

// Whether a file of weights is in PyTorch's format, rather than safetensors.
bool is_torch_file(std::string_view name);

struct WeightFiles {
  FileNames shards;
  std::map<std::string, std::string, std::less<>> shard_of;  // By tensor. Empty without an index.
};

// The index that says where a model with these files has its weights, if one does.
std::optional<std::string> find_weight_index(const FileNames& files);

// In safetensors or PyTorch's format.
bool has_weights(const FileNames& files);

WeightFiles read_weight_index(const std::filesystem::path& index);

// The weights of a model that does not use an index. If there are none, the Error says what
// `model` has instead.
WeightFiles find_unindexed_weights(const FileNames& files, std::string_view model);

inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";
inline constexpr const char* kPickledAdapterWeights = "adapter_model.bin";

// The file of a PEFT adapter's weights, whether or not it is among the names.
inline std::string find_adapter_weights(const FileNames& names) {
  const bool is_pickled =
      !names.contains(kAdapterWeights) && names.contains(kPickledAdapterWeights);
  return is_pickled ? kPickledAdapterWeights : kAdapterWeights;
}

}  // namespace quire::hub
