#include "serving/reloader.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "cluster/wire.h"
#include "models/quantized/assignment.h"
#include "models/quantized/stored_matrix.h"
#include "models/tensor_names.h"
#include "program/passes.h"
#include "serving/lora/targets.h"

namespace quire::serving {
namespace {

using models::is_head_weight;
using models::module_of;

// For a tensor of experts: its layer, and whether that has a tensor for each, or one for them all.
std::optional<std::pair<std::string_view, bool>> form_of_experts(std::string_view name) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t at = name.find(kExperts);
  if (at == std::string_view::npos) return std::nullopt;
  return std::pair(module_of(name.substr(0, at)),
                   name.find_first_of("0123456789", at) == at + kExperts.size());
}

// transformers saves experts one by one, and holds them stacked.
void drop_other_form_of_experts(const Reloader::Tensors& given, Reloader::Tensors& all) {
  std::set<std::pair<std::string_view, bool>> outdated;
  for (const auto& [name, tensor] : given) {
    if (const auto form = form_of_experts(name)) outdated.emplace(form->first, !form->second);
  }
  std::erase_if(all, [&](const auto& entry) {
    const auto form = form_of_experts(entry.first);
    return form && outdated.contains(*form);
  });
}

void check_formats(const Reloader::Tensors& given, const Reloader::Tensors& old) {
  for (const auto& [name, tensor] : given) {
    if (const auto found = old.find(name);
        found != old.end() && tensor.type && !found->second.type) {
      throw Error(
          "{} is plain, but quantized in the checkpoint. Give it in the checkpoint's format, or "
          "load a plain checkpoint and convert it with the argument quantization",
          name);
    }
  }
}

// Under every spelling.
std::set<std::string, std::less<>> modules_of(const Program& program) {
  std::set<std::string, std::less<>> modules;
  for (const WeightSpec& weight : program.all_weights()) {
    if (weight.is_drafts) continue;  // They are not replaced.
    for (const std::string& name : models::spellings(weight.name)) modules.emplace(module_of(name));
  }
  return modules;
}

// A checkpoint may hold what its model has no use for. Among new tensors that is a mistake, after
// which the old weights would go on being served.
void check_use(const Program& program, const Reloader::Tensors& tensors) {
  const auto modules = modules_of(program);
  for (const auto& [name, tensor] : tensors) {
    if (!modules.contains(module_of(name)) && !is_head_weight(name) &&
        !models::is_known_spare(name) && !models::is_attention_scale(name))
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
  Tensors tensors = hub::open_tensors(folder, subfolders);
  Tensors strangers = weights_ ? tensors : Tensors();
  std::erase_if(strangers, [&](const auto& entry) { return tensors_.contains(entry.first); });
  build(folder.string(), std::move(tensors), strangers);
}

void Reloader::patch(const Tensors& tensors) {
  Tensors given = tensors;
  models::name_packed_tensors(given);
  Tensors all = tensors_;
  models::name_packed_tensors(all);
  check_formats(given, all);
  drop_other_form_of_experts(given, all);
  // A copy of a tied head would be left behind by a new embedding.
  if (std::ranges::none_of(model_.program.weights, is_head_weight, &WeightSpec::name))
    std::erase_if(all, [](const auto& entry) { return is_head_weight(entry.first); });
  for (const WeightSpec& weight : model_.program.all_weights()) {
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
  if (!recipe_.is_cache_type_given) keep_unusual_caches_plain(model.program);
  std::optional<models::Model> whole =
      recipe_.speculation.add_drafter(model.program, recipe_.config, *weights, recipe_.purpose);
  if (!must_be_used.empty()) check_use((whole ? *whole : model).program, must_be_used);
  fuse(model.program);
  select_early(model.program);
  weights_ = std::move(weights);
  model_ = std::move(model);
  whole_ = std::move(whole);
  if (pages_ > 0) options_.adapters = adapter_limits();
}

AdapterLimits Reloader::adapter_limits() const {
  const AdapterOptions& wanted = recipe_.adapters;
  if (!wanted.enabled) return {};
  return {wanted.slots, wanted.rank, lora::choose_sites(model_.program, wanted.modules)};
}

// Training changes a whole matrix if it changes any of it, so a row of each shows it. Of a layer's
// experts, the first and the last stand for all.
Digest Reloader::fingerprint() const {
  const Program& program = whole().program;
  const std::vector<WeightSpec> all = program.all_weights();
  std::vector<bool> is_skipped(all.size());
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    for (size_t i = 1; i + 1 < op->experts.size(); ++i) {
      const auto& [gate, up, down] = op->experts[i];
      for (const op::Projection& one : {gate, up, down}) is_skipped[raw(one.weight)] = true;
    }
  }
  const std::unique_ptr<WeightSource> weights = source();
  std::vector<Digest> rows(all.size());
  ThreadPool(usable_cores()).for_each(static_cast<int>(rows.size()), [&](int i, int) {
    if (is_skipped[i]) return;
    std::vector<std::byte> row(all[i].columns * sizeof(float));
    weights->read(all[i], 0, DType::f32, row);
    rows[i] = Sha256().update(row).finish();
  });
  return Sha256().update(cluster::encode(program)).update(std::as_bytes(std::span(rows))).finish();
}

void Reloader::remember(const CompileOptions& options, int pages, int host_pages) {
  options_ = options;
  pages_ = pages;
  host_pages_ = host_pages;
}

void Reloader::allocate(Executable& executable) const {
  executable.allocate_cache(pages_);
  if (host_pages_ > 0) executable.allocate_host_pages(host_pages_);
}

std::unique_ptr<Executable> Reloader::reload(Backend& backend) const {
  for (const auto& [name, tensor] : tensors_) {
    if (tensor.file->has_changed())
      throw Error("{} has been written to since it was loaded", tensor.file->path().string());
  }
  std::unique_ptr<Executable> executable = backend.compile(whole().program, *source(), options_);
  allocate(*executable);
  return executable;
}

}  // namespace quire::serving
