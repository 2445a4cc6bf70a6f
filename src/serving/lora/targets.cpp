#include "serving/lora/targets.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "models/tensor_names.h"

namespace quire::serving::lora {
namespace {

constexpr std::string_view kExperts = ".experts.";

// Takes a site, a module that it is a part of, and where it lies in that module's weight.
using Visit = std::function<void(Site, const std::string&, const WeightSpec&)>;

void visit_names(Site site, const WeightSpec& weight, const Visit& visit) {
  for (std::string name : models::spellings(weight.name)) {
    if (name.ends_with(".weight")) name = models::module_of(name);
    visit(site, name, weight);
    constexpr std::string_view kOld = ".block_sparse_moe.";  // Mixtral's, before transformers 5.
    if (const size_t at = name.find(kOld); at != std::string::npos)
      visit(site, name.replace(at, kOld.size(), ".mlp."), weight);
  }
}

// The form that the checkpoint does not have.
void visit_other_form(const Program& program, const op::Mixture& op, const Visit& visit) {
  const WeightSpec& sample = program[op.experts[0].up.weight];
  const size_t at = sample.name.find(kExperts);
  if (at == std::string::npos) return;
  const std::string stem = sample.name.substr(0, at + kExperts.size());
  const auto count = static_cast<int>(op.experts.size());
  const int size = sample.rows;
  const int width = sample.columns;
  const auto matrix = [&](const std::string& name, int rows, int columns) {
    return WeightSpec{stem + name, WeightSpec::Role::matrix, rows, columns};
  };
  for (int i = 0; i < count; ++i) {
    const auto& [gate, up, down] = op.experts[i];
    if (sample.stored_shape().size() == 3) {
      visit_names({gate.weight}, matrix(fmt::format("{}.gate_proj", i), size, width), visit);
      visit_names({up.weight}, matrix(fmt::format("{}.up_proj", i), size, width), visit);
      visit_names({down.weight}, matrix(fmt::format("{}.down_proj", i), width, size), visit);
    } else {
      const WeightSpec both = matrix("gate_up_proj", 2 * size, width).one_of(count, i);
      visit_names({gate.weight}, both.slice(0, size), visit);
      visit_names({up.weight}, both.slice(size, size), visit);
      visit_names({down.weight}, matrix("down_proj", width, size).one_of(count, i), visit);
    }
  }
}

void visit_all(const Program& program, const Visit& visit) {
  const std::set<Site> sites = adaptable_sites(program);
  for (const Site site : sites) {
    WeightSpec weight = program[site.weight];
    if (sites.contains({site.weight, !site.is_table})) {  // Tied, and stored under either name.
      if (!site.is_table) {
        weight.name = "lm_head.weight";
      } else if (weight.name.ends_with("lm_head.weight")) {
        weight.name = "model.embed_tokens.weight";
      }
    }
    visit_names(site, weight, visit);
  }
  for (const op::Mixture* op : program.all<op::Mixture>()) visit_other_form(program, *op, visit);
}

void add_table(const Program& program, Site site, const WeightSpec& weight, Target& target) {
  if (weight.view) return;
  target = {.matrices = 1, .outputs = weight.columns, .inputs = weight.rows, .is_table = true};
  Target::Use& use = target.uses.emplace_back(Target::Use{site, 0});
  for (int output = 0; output < weight.columns; ++output) use.outputs.push_back(output);
  for (const op::Embed* op : program.all<op::Embed>()) {
    if (op->table == site.weight) use.scale = op->scale;
  }
}

void add_product(Site site, const WeightSpec& weight, Target& target) {
  const WeightView view = weight.view.value_or(
      WeightView{.shape = weight.stored_shape(), .output_stride = weight.columns});
  const std::vector<int64_t>& shape = view.shape;
  const bool inputs_first = view.input_stride != 1;
  if (shape.size() < 2 || shape.size() > 3 || shape.end()[inputs_first ? -2 : -1] != weight.columns)
    return;
  target.is_stack = shape.size() == 3;
  target.matrices = target.is_stack ? static_cast<int>(shape[0]) : 1;
  target.outputs = static_cast<int>(shape.end()[inputs_first ? -1 : -2]);
  target.inputs = weight.columns;
  target.has_inputs_first = inputs_first;
  const int64_t size = int64_t{target.outputs} * target.inputs;
  Target::Use& use =
      target.uses.emplace_back(Target::Use{site, static_cast<int>(view.first / size)});
  for (int output = 0; output < weight.rows; ++output)
    use.outputs.push_back(
        static_cast<int>(view.start_of(output) % size / (inputs_first ? 1 : target.inputs)));
}

}  // namespace

bool Target::is_whole() const {
  std::vector<bool> covered(static_cast<size_t>(matrices) * outputs);
  for (const Use& use : uses) {
    for (const int output : use.outputs)
      covered[static_cast<size_t>(use.matrix) * outputs + output] = true;
  }
  return !uses.empty() && std::ranges::count(covered, false) == 0;
}

std::map<std::string, Target> find_targets(const Program& program, const std::set<Site>& sites,
                                           const std::set<std::string>& modules) {
  std::map<std::string, Target> targets;
  visit_all(program, [&](Site site, const std::string& module, const WeightSpec& weight) {
    if (!modules.contains(module)) return;
    Target& target = targets[module];
    if (!sites.contains(site)) return;
    site.is_table ? add_table(program, site, weight, target) : add_product(site, weight, target);
  });
  return targets;
}

std::set<Site> choose_sites(const Program& program, const std::vector<std::string>& endings) {
  if (endings.empty()) return adaptable_sites(program);
  std::set<Site> sites;
  std::set<std::string> unused(endings.begin(), endings.end());
  visit_all(program, [&](Site site, const std::string& module, const WeightSpec& /*weight*/) {
    for (const std::string& ending : endings) {
      const bool names_experts = ending == "experts" && module.find(kExperts) != std::string::npos;
      if (!names_experts && !("." + module).ends_with("." + ending)) continue;
      sites.insert(site);
      unused.erase(ending);
    }
  });
  if (!unused.empty())
    throw Error("--lora-target-modules names {}, and the model has no such module",
                *unused.begin());
  // The experts of an op are alike to a back end.
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    for (const auto part :
         {&op::Mixture::Expert::gate, &op::Mixture::Expert::up, &op::Mixture::Expert::down}) {
      const auto is_chosen = [&](const op::Mixture::Expert& expert) {
        return sites.contains({(expert.*part).weight});
      };
      if (std::ranges::none_of(op->experts, is_chosen)) continue;
      for (const op::Mixture::Expert& expert : op->experts) sites.insert({(expert.*part).weight});
    }
  }
  return sites;
}

}  // namespace quire::serving::lora
