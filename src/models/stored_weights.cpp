#include <algorithm>
#include <atomic>
#include <deque>
#include <set>
#include <vector>

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "hub/checkpoint.h"
#include "models/tensor_names.h"
#include "models/view_reader.h"
#include "models/weights.h"

namespace quire::models {
namespace {

std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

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

class StoredWeights final : public Weights {
 public:
  StoredWeights(const std::filesystem::path& folder, const std::vector<std::string>& subfolders)
      : folder_(folder.string()), tensors_(checkpoints_.emplace_back(folder).tensors()) {
    for (const std::string& subfolder : subfolders) {
      for (const auto& [name, tensor] : checkpoints_.emplace_back(folder / subfolder).tensors()) {
        tensors_.emplace(fmt::format("{}.{}", subfolder, name), tensor);
      }
    }
  }

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    const hub::StoredTensor& tensor = *find(weight.name);
    if (weight.view) return read_view(tensor, number_, weight, first_row, type, out);
    tensor.read(static_cast<uint64_t>(first_row) * weight.columns, type, out);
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
    for (const WeightSpec& weight : program.weights) check(weight);
    check_leftovers(program);
  }

  void check(const WeightSpec& weight) const override {
    const hub::StoredTensor* tensor = find(weight.name);
    if (tensor == nullptr) {
      throw Error("the weights in {} lack {}, which config.json calls for", folder_, weight.name);
    }
    const std::string file = tensor->file->path().string();
    if (!tensor->type) {
      throw Error("{}: {} has type {}, but Quire reads only BF16, F16 and F32 weights", file,
                  weight.name, tensor->type_name);
    }
    if (tensor->shape != weight.stored_shape()) {
      throw Error("{}: {} has shape [{}], but config.json calls for [{}]", file, weight.name,
                  fmt::join(tensor->shape, ", "), fmt::join(weight.stored_shape(), ", "));
    }
  }

 private:
  const hub::StoredTensor* find_exactly(std::string_view name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  const hub::StoredTensor* find(std::string_view name) const {
    if (const hub::StoredTensor* tensor = find_exactly(name)) return tensor;
    for (const std::string& spelling : spellings(name)) {
      if (const hub::StoredTensor* tensor = find_exactly(spelling)) return tensor;
    }
    return nullptr;
  }

  // A spare tensor beside a weight in use, such as a bias or a scale, would have changed the
  // result. One elsewhere, such as a value head, would not.
  void check_leftovers(const Program& program) const {
    std::set<const hub::StoredTensor*> used;
    for (const WeightSpec& weight : program.weights) used.insert(find(weight.name));
    std::set<std::string_view> modules;
    for (const auto& [name, tensor] : tensors_) {
      if (used.contains(&tensor)) modules.insert(module_of(name));
    }
    std::vector<std::string_view> unused;
    for (const auto& [name, tensor] : tensors_) {
      if (used.contains(&tensor) || name.ends_with("lm_head.weight") || is_known_spare(name))
        continue;
      if (program.pools && name.starts_with("lm_head.")) continue;
      if (modules.contains(module_of(name)) || module_of(name) == "lm_head") {
        throw Error("{} holds {}, which the model that config.json describes has no place for",
                    tensor.file->path().string(), name);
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
  std::deque<hub::Checkpoint> checkpoints_;  // They keep the files open.
  hub::Checkpoint::Tensors tensors_;
};

}  // namespace

std::unique_ptr<Weights> stored_weights(const std::filesystem::path& folder,
                                        const std::vector<std::string>& subfolders) {
  return std::make_unique<StoredWeights>(folder, subfolders);
}

}  // namespace quire::models
