#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "models/quantized/assignment.h"
#include "models/quantized/grids.h"
#include "models/quantized/stored_matrix.h"
#include "models/tensor_names.h"
#include "models/view_reader.h"
#include "models/weights.h"

namespace quire::models {
namespace {

bool same_values(const hub::StoredTensor& a, const hub::StoredTensor& b) {
  if (!a.type || !b.type || a.shape != b.shape || a.shape.size() != 2) return false;
  const uint64_t count = a.shape[0] * a.shape[1];
  const DType type = a.type == b.type ? *a.type : DType::f32;
  constexpr uint64_t kBlock = 1 << 16;
  std::vector<std::byte> from_a;
  std::vector<std::byte> from_b;
  for (uint64_t first = 0; first < count && from_a == from_b; first += kBlock) {
    from_a.resize(std::min(kBlock, count - first) * size_of(type));
    from_b.resize(from_a.size());
    a.read(first, type, from_a);
    b.read(first, type, from_b);
  }
  return from_a == from_b;
}

std::vector<float> all_values(const hub::StoredTensor& tensor) {
  std::vector<float> values(element_count(tensor));
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(values)));
  return values;
}

template <typename Integer>
std::vector<int64_t> read_integers(const hub::StoredTensor& tensor) {
  std::vector<Integer> values(element_count(tensor));
  tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(values)));
  return {values.begin(), values.end()};
}

// AutoGPTQ gives every layer a bias, which is zero where the model has none.
bool is_idle_bias(std::string_view name, const hub::StoredTensor& tensor) {
  return name.ends_with(".bias") && tensor.type &&
         std::ranges::all_of(all_values(tensor), [](float value) { return value == 0; });
}

class StoredWeights final : public Weights {
 public:
  StoredWeights(std::string place, hub::Checkpoint::Tensors tensors,
                std::shared_ptr<const void> files, QuantizationSettings settings)
      : folder_(std::move(place)),
        files_(std::move(files)),
        tensors_(std::move(tensors)),
        settings_(std::move(settings)) {
    name_packed_tensors(tensors_);
  }

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    const hub::StoredTensor& tensor = *find(weight.name);
    if (!tensor.type) return read_columns(weight, first_row, {0, weight.columns}, type, out);
    if (weight.view) return read_view(tensor, number_, weight, first_row, type, out);
    tensor.read(static_cast<uint64_t>(first_row) * weight.columns, type, out);
  }

  void read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                    std::span<std::byte> out) const override {
    if (!type_of(weight))
      return read_plain(matrix_of(weight), weight, first_row, columns, type, out);
    read(weight.inputs(columns), first_row, type, out);
  }

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    return read_rows(matrix_of(weight), weight, rows, columns);
  }

  std::optional<Quantization> quantization_of(const WeightSpec& weight,
                                              Use /*use*/) const override {
    if (type_of(weight)) return std::nullopt;
    const StoredMatrix& matrix = matrix_of(weight);
    return takes_rows(weight, matrix) ? std::optional(matrix.quantization) : std::nullopt;
  }

  std::optional<float> find_scale(const std::string& name) const override {
    const hub::StoredTensor* tensor = find(name);
    if (tensor == nullptr) return std::nullopt;
    if (!tensor->type || element_count(*tensor) == 0)
      throw Error("{}: {} holds no scale", tensor->file->path().string(), name);
    return std::ranges::max(all_values(*tensor));
  }

  std::optional<std::vector<int64_t>> find_integers(const std::string& name) const override {
    const hub::StoredTensor* tensor = find(name);
    if (tensor == nullptr) return std::nullopt;
    if (tensor->shape.size() == 1 && tensor->strides.empty()) {
      if (tensor->type_name == "I64") return read_integers<int64_t>(*tensor);
      if (tensor->type_name == "I32") return read_integers<int32_t>(*tensor);
    }
    throw Error("{}: {} is not a vector of integers", tensor->file->path().string(), name);
  }

  bool has(const std::string& name) const override { return find(name) != nullptr; }

  std::optional<std::string> tied_table(const std::string& head, const std::string& embedding,
                                        bool declared) const override {
    const hub::StoredTensor* stored_head = find(head);
    const hub::StoredTensor* table = find(embedding);
    if (stored_head == nullptr) {
      if (!declared) {
        log::warning("tie_word_embeddings is false, but {} has no {}: using the embeddings for it",
                     folder_, head);
      }
      return embedding;
    }
    if (!declared) return std::nullopt;
    if (table == nullptr) return head;
    if (same_values(*stored_head, *table)) return embedding;
    log::warning("tie_word_embeddings is true, but {} in {} differs from the embeddings: using it",
                 head, folder_);
    return std::nullopt;
  }

  std::optional<DType> type_of(const WeightSpec& weight) const override {
    return find(weight.name)->type;
  }

  void check(const Program& program) const override {
    const Program both{.weights = program.all_weights(), .pools = program.pools};
    for (const WeightSpec& weight : both.weights) check(weight);
    check_leftovers(both);
  }

  void check(const WeightSpec& weight) const override {
    const hub::StoredTensor* tensor = find(weight.name);
    if (tensor == nullptr) {
      throw Error("the weights in {} lack {}, which {} calls for", folder_, weight.name,
                  config_name());
    }
    const std::string file = tensor->file->path().string();
    if (!tensor->type) {
      matrix_of(weight);
    } else if (tensor->shape != weight.stored_shape()) {
      throw Error("{}: {} has shape [{}], but {} calls for [{}]", file, weight.name,
                  fmt::join(tensor->shape, ", "), config_name(),
                  fmt::join(weight.stored_shape(), ", "));
    }
  }

 private:
  using Entry = hub::Checkpoint::Tensors::const_iterator;

  std::string_view config_name() const {
    return settings_.method == QuantizationSettings::Method::gguf ? "the metadata" : "config.json";
  }

  Entry locate(std::string_view name) const {
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found;
    for (const std::string& spelling : spellings(name)) {
      if (const auto found = tensors_.find(spelling); found != tensors_.end()) return found;
    }
    return tensors_.end();
  }

  const hub::StoredTensor* find(std::string_view name) const {
    const auto found = locate(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  const StoredMatrix& matrix_of(const WeightSpec& weight) const {
    const std::string& name = locate(weight.name)->first;
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<StoredMatrix>& matrix = matrices_[name];
    if (!matrix) matrix = open_matrix(tensors_, name, weight, settings_);
    return *matrix;
  }

  // DeepSeek stores its head for drafting as one more layer.
  bool is_of_mtp_layer(const std::string& name) const {
    constexpr std::string_view kLayers = "model.layers.";
    return name.starts_with(kLayers) &&
           tensors_.contains(name.substr(0, name.find('.', kLayers.size())) + ".enorm.weight");
  }

  // A spare tensor beside a weight in use, such as a bias or a scale, would have changed the
  // result. One elsewhere, such as a value head, would not.
  void check_leftovers(const Program& program) const {
    std::set<const hub::StoredTensor*> used;
    for (const WeightSpec& weight : program.weights) {
      used.insert(find(weight.name));
      if (type_of(weight)) continue;
      const StoredMatrix& matrix = matrix_of(weight);
      used.insert(matrix.tensors.begin(), matrix.tensors.end());
    }
    std::set<std::string_view> modules;
    for (const auto& [name, tensor] : tensors_) {
      if (used.contains(&tensor)) modules.insert(module_of(name));
    }
    std::vector<std::string_view> unused;
    for (const auto& [name, tensor] : tensors_) {
      if (used.contains(&tensor) || is_head_weight(name) || is_known_spare(name)) continue;
      if (program.pools && name.starts_with("lm_head.")) continue;
      if (is_attention_scale(name) || is_of_mtp_layer(name)) continue;
      if (settings_.method == QuantizationSettings::Method::gptq && is_idle_bias(name, tensor))
        continue;
      if (modules.contains(module_of(name)) || module_of(name) == "lm_head") {
        throw Error("{} holds {}, which the model that {} describes has no place for",
                    tensor.file->path().string(), name, config_name());
      }
      unused.emplace_back(name);
    }
    if (!unused.empty()) {
      log::warning(
          "{} tensors in {} are not part of the model that config.json describes, such as {}",
          unused.size(), folder_, unused.front());
    }
  }

  static inline std::atomic<uint64_t> opened_ = 0;

  uint64_t number_ = ++opened_;
  std::string folder_;
  std::shared_ptr<const void> files_;
  hub::Checkpoint::Tensors tensors_;
  QuantizationSettings settings_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::unique_ptr<StoredMatrix>> matrices_;
};

}  // namespace

std::unique_ptr<Weights> stored_weights(std::string place, hub::Checkpoint::Tensors tensors,
                                        std::shared_ptr<const void> files,
                                        const QuantizationSettings& settings) {
  return std::make_unique<StoredWeights>(std::move(place), std::move(tensors), std::move(files),
                                         settings);
}

}  // namespace quire::models
