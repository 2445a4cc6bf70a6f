#include "serving/reloader.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "models/quantized/assignment.h"
#include "models/quantized/stored_matrix.h"
#include "models/tensor_names.h"
#include "program/passes.h"

namespace quire::serving {
namespace {

using models::module_of;

bool is_head(std::string_view name) { return name.ends_with("lm_head.weight"); }

// Under every spelling.
std::set<std::string, std::less<>> modules_of(const Program& program) {
  std::set<std::string, std::less<>> modules;
  for (const WeightSpec& weight : program.weights) {
    for (const std::string& name : models::spellings(weight.name)) modules.emplace(module_of(name));
  }
  return modules;
}

// A checkpoint may hold what its model has no use for. Among new tensors that is a mistake, after
// which the old weights would go on being served.
void check_use(const Program& program, const Reloader::Tensors& tensors) {
  const auto modules = modules_of(program);
  for (const auto& [name, tensor] : tensors) {
    if (!modules.contains(module_of(name)) && !is_head(name) && !models::is_known_spare(name) &&
        !models::is_attention_scale(name))
      throw Error("the model has no weight {:.200}", name);
  }
}

}  // namespace

void Reloader::take(std::unique_ptr<models::Weights> weights) { build(std::move(weights), {}); }

void Reloader::take(const std::filesystem::path& folder) {
  std::vector<std::string> subfolders;
  if (recipe_.purpose.pooling) {
    for (const models::DenseModule& dense : recipe_.purpose.pooling->dense)
      subfolders.push_back(dense.folder);
  }
  build(folder.string(), hub::open_tensors(folder, subfolders), {});
}

void Reloader::patch(const Tensors& tensors) {
  Tensors given = tensors;
  models::name_packed_tensors(given);
  Tensors all = tensors_;
  models::name_packed_tensors(all);
  // A copy of a tied head would be left behind by a new embedding.
  if (std::ranges::none_of(model_.program.weights, is_head, &WeightSpec::name))
    std::erase_if(all, [](const auto& entry) { return is_head(entry.first); });
  for (const WeightSpec& weight : model_.program.weights) {
    const std::vector<std::string> names = models::spellings(weight.name);
    if (std::ranges::none_of(names, [&](const auto& name) { return given.contains(name); }))
      continue;
    for (const std::string& name : names) all.erase(name);
  }
  for (const auto& [name, tensor] : given) all.insert_or_assign(name, tensor);
  build("the update", std::move(all), given);
}

void Reloader::build(std::string place, Tensors tensors, const Tensors& must_be_used) {
  build(models::stored_weights(std::move(place), tensors, nullptr, recipe_.quantization.stored),
        must_be_used);
  tensors_ = std::move(tensors);
}

void Reloader::build(std::unique_ptr<models::Weights> weights, const Tensors& must_be_used) {
  weights = recipe_.quantization.convert(std::move(weights));
  models::Model model = models::build_model(recipe_.config, *weights, recipe_.purpose);
  if (!must_be_used.empty()) check_use(model.program, must_be_used);
  if (!recipe_.is_cache_type_given) keep_unusual_caches_plain(model.program);
  fuse(model.program);
  select_early(model.program);
  weights_ = std::move(weights);
  model_ = std::move(model);
}

void Reloader::remember(Backend& backend, const CompileOptions& options, int pages) {
  backend_ = &backend;
  options_ = options;
  pages_ = pages;
}

std::unique_ptr<Executable> Reloader::reload() const {
  std::unique_ptr<Executable> executable = backend_->compile(model_.program, *weights_, options_);
  executable->allocate_cache(pages_);
  return executable;
}

}  // namespace quire::serving
