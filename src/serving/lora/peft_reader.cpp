#include "serving/lora/peft_reader.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "hub/model_files.h"
#include "hub/safetensors.h"
#include "hub/torch_file.h"
#include "hub/weight_file.h"
#include "models/tensor_names.h"
#include "serving/lora/peft_config.h"
#include "serving/lora/targets.h"

namespace quire::serving::lora {
namespace {

using Tensor = hub::Checkpoint::Tensors::value_type;

// The two matrices of one module.
struct Pair {
  const Tensor* down = nullptr;
  const Tensor* up = nullptr;
  std::string module;
  bool is_table = false;
};

constexpr std::array kStacks{".gate_up_proj", ".down_proj"};

// PEFT wraps the model, and each module once for each adapted parameter.
std::string unwrapped(std::string name) {
  constexpr std::string_view kModel = "base_model.model.";
  constexpr std::string_view kLayer = ".base_layer";
  if (name.starts_with(kModel)) name.erase(0, kModel.size());
  for (size_t at = name.find(kLayer); at != std::string::npos; at = name.find(kLayer))
    name.erase(at, kLayer.size());
  return name;
}

std::vector<float> values_of(const Tensor& entry) {
  const auto& [name, tensor] = entry;
  std::vector<float> values(tensor.shape[0] * tensor.shape[1]);
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(values)));
  return values;
}

std::vector<std::byte> narrowed(std::span<const float> values, DType type, const Tensor& source) {
  const float largest = type == DType::f16 ? 65504 : 1e38F;
  if (!std::ranges::all_of(values, [&](float value) { return std::abs(value) <= largest; }))
    throw Error("{} holds a number that is not finite in {}", source.first, name_of(type));
  std::vector<std::byte> bytes(values.size() * size_of(type));
  convert(std::as_bytes(values), DType::f32, bytes, type);
  return bytes;
}

// PEFT saves an adapted embedding or head whole too. That is harmless if it is the model's own.
void check_is_copy(const Tensor& entry, const Base& base) {
  const auto& [name, tensor] = entry;
  const std::string own = unwrapped(name);
  const auto is_it = [&](const WeightSpec& weight) {
    return !weight.view && std::ranges::count(models::spellings(weight.name), own) > 0;
  };
  const std::vector<WeightSpec>& weights = base.program.weights;
  auto weight = std::ranges::find_if(weights, is_it);
  if (weight == weights.end() && own.ends_with("lm_head.weight"))
    weight = weights.begin() + raw(base.program.all<op::Embed>().front()->table);
  if (weight == weights.end() || !tensor.type)
    throw Error("{:.200} is neither a matrix of LoRA nor a copy of one of the model's weights",
                name);
  if (tensor.shape != weight->stored_shape()) {
    throw Error("{} has shape [{}], but the model's has [{}]", name, fmt::join(tensor.shape, ", "),
                fmt::join(weight->stored_shape(), ", "));
  }
  if (weight->quantization) {
    // Only what lies under an adapter is known to have been frozen.
    if (name.find(".base_layer.") == std::string::npos)
      throw Error("{} would replace a whole weight, which an adapter cannot do", name);
    return log::warning("Passing over the adapter's {}, as the model's own is quantized", name);
  }

  constexpr int kRowsAtOnce = 256;
  std::vector<float> ours;
  std::vector<float> theirs;
  for (int first = 0; first < weight->rows; first += kRowsAtOnce) {
    ours.resize(static_cast<size_t>(std::min(kRowsAtOnce, weight->rows - first)) * weight->columns);
    theirs.resize(ours.size());
    base.weights.read(*weight, first, DType::f32, std::as_writable_bytes(std::span(ours)));
    tensor.read(static_cast<uint64_t>(first) * weight->columns, DType::f32,
                std::as_writable_bytes(std::span(theirs)));
    const auto differ_by_rounding = [](float a, float b) {
      return std::abs(a - b) <= std::abs(a) / 128 + 1e-7F;
    };
    if (!std::ranges::equal(ours, theirs, differ_by_rounding))
      throw Error("{} differs from the model's own, and an adapter cannot replace a whole weight",
                  name);
  }
}

std::vector<Pair> find_pairs(const hub::Checkpoint::Tensors& tensors, const Base& base) {
  struct Ending {
    std::string_view text;
    const Tensor* Pair::* matrix;
    bool is_table;
  };
  constexpr std::array kEndings{
      Ending{".lora_A.weight", &Pair::down, false}, Ending{".lora_B.weight", &Pair::up, false},
      Ending{".lora_embedding_A", &Pair::down, true}, Ending{".lora_embedding_B", &Pair::up, true}};
  std::map<std::string, Pair> by_stem;
  bool has_warned = false;
  for (const Tensor& entry : tensors) {
    const auto& [name, tensor] = entry;
    if (models::is_known_spare(name) && name.find(".pooler.") == std::string::npos) {
      if (base.program.encoder && !std::exchange(has_warned, true))
        log::warning("The encoder is not adapted, so {:.200} and its like have no effect", name);
      continue;
    }
    const auto* ending = std::ranges::find_if(
        kEndings, [&](const Ending& one) { return entry.first.ends_with(one.text); });
    if (ending == kEndings.end()) {
      check_is_copy(entry, base);
      continue;
    }
    if (!tensor.type || tensor.shape.size() != 2)
      throw Error("{:.200} is not a matrix of floats", name);
    const std::string stem = name.substr(0, name.size() - ending->text.size());
    Pair& pair = by_stem[stem];
    pair.*ending->matrix = &entry;
    pair.module = unwrapped(stem);
    pair.is_table = ending->is_table;
  }
  std::vector<Pair> pairs;
  for (auto& [stem, pair] : by_stem) {
    if (pair.down == nullptr || pair.up == nullptr)
      throw Error("{:.200} lacks its other half",
                  (pair.down != nullptr ? pair.down : pair.up)->first);
    pairs.push_back(std::move(pair));
  }
  if (pairs.empty()) throw Error("it has no matrix for the model");
  return pairs;
}

class Reader {
 public:
  Reader(const PeftConfig& config, const Base& base, const std::vector<Pair>& pairs)
      : config_(config), base_(base) {
    std::set<std::string> modules;
    for (const Pair& pair : pairs) {
      modules.insert(pair.module);
      for (const char* stack : kStacks) modules.insert(pair.module + stack);
    }
    targets_ = find_targets(base.program, base.options.adapters.sites, modules);
  }

  void add(const Pair& pair, std::map<Site, LowRank>& parts) const {
    const auto& [module, target] = target_of(pair);
    const int rank = check(pair, target);
    const double scale = config_.scale(module, rank);
    const std::vector<float> downs = values_of(*pair.down);
    const std::vector<float> ups = values_of(*pair.up);
    const size_t size = static_cast<size_t>(rank) * target.inputs;
    for (const Target::Use& use : target.uses) {
      const auto rows = std::span(downs).subspan(use.matrix * size, size);
      std::vector<float> down(rows.begin(), rows.end());
      for (size_t i = 0; target.is_table && i < size; ++i)
        down[i % target.inputs * rank + i / target.inputs] = rows[i];
      std::vector<float> up;
      up.reserve(use.outputs.size() * rank);
      for (const size_t output : use.outputs) {
        for (int i = 0; i < rank; ++i)
          up.push_back(static_cast<float>(scale * use.scale *
                                          ups[(output * rank + i) * target.matrices + use.matrix]));
      }
      const DType type = base_.options.dtype;
      if (!parts
               .try_emplace(use.site, LowRank{rank, narrowed(down, type, *pair.down),
                                              narrowed(up, type, *pair.up)})
               .second)
        throw Error("{} adapts a weight that another tensor has adapted", pair.down->first);
    }
  }

 private:
  // The file does not say which parameter of a stack of experts a pair is for, but its shape does.
  const std::pair<const std::string, Target>& target_of(const Pair& pair) const {
    auto found = targets_.find(pair.module);
    for (const char* name : kStacks) {
      const auto stack = targets_.find(pair.module + name);
      if (!pair.module.ends_with(".experts") || stack == targets_.end()) continue;
      const bool fits = stack->second.outputs == pair.up->second.shape[0] &&
                        stack->second.inputs == pair.down->second.shape[1];
      if (found == targets_.end() || fits) found = stack;
    }
    if (found == targets_.end())
      throw Error("{:.200} is for a module that the model lacks, or that cannot be adapted",
                  pair.down->first);
    return *found;
  }

  // Returns the rank.
  int check(const Pair& pair, const Target& target) const {
    const std::string& name = pair.down->first;
    if (!target.is_whole())
      throw Error(
          "{} is for a module that cannot be adapted, or that --lora-target-modules leaves out",
          name);
    if (target.is_table != pair.is_table)
      throw Error("{} is for another kind of module than the model has", name);
    if (target.is_stack && !target.has_inputs_first && !config_.knows_expert_order())
      throw Error("{} is from PEFT before 0.19, which had the axes of experts the other way round",
                  name);
    const int64_t rank = std::max<int64_t>(pair.down->second.shape[0] / target.matrices, 1);
    const auto require = [](const Tensor& entry, const std::vector<int64_t>& shape) {
      if (entry.second.shape == shape) return;
      throw Error("{} has shape [{}], but the model calls for [{}]", entry.first,
                  fmt::join(entry.second.shape, ", "), fmt::join(shape, ", "));
    };
    require(*pair.down, {rank * target.matrices, target.inputs});
    require(*pair.up, {target.outputs, rank * target.matrices});
    if (const int most = base_.options.adapters.rank; rank > most)
      throw Error("{} has rank {}, but --max-lora-rank is {}", name, rank, most);
    return static_cast<int>(rank);
  }

  const PeftConfig& config_;
  const Base& base_;
  std::map<std::string, Target> targets_;
};

}  // namespace

std::map<Site, LowRank> read_peft(const std::filesystem::path& folder, const Base& base) {
  const PeftConfig config(folder / hub::kAdapterConfig);
  const std::string name = hub::find_adapter_weights(hub::list_folder(folder));
  const File file = hub::open_weights(folder / name);
  const hub::Checkpoint::Tensors tensors =
      hub::is_torch_file(name) ? hub::read_torch_file(file) : hub::read_safetensors(file);
  const std::vector<Pair> pairs = find_pairs(tensors, base);
  const Reader reader(config, base, pairs);
  std::map<Site, LowRank> parts;
  for (const Pair& pair : pairs) reader.add(pair, parts);
  return parts;
}

}  // namespace quire::serving::lora
