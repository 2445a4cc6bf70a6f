#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer/pcre.h"

namespace quire::serving::lora {

// What adapter_config.json adds to the tensors, whose shapes give the ranks.
class PeftConfig {
 public:
  // Throws an Error that names the key, also for a variant of LoRA that is not built.
  explicit PeftConfig(const std::filesystem::path& file);

  // What multiplies the product of a module's two matrices.
  double scale(const std::string& module, int rank) const;

  // Before 0.19, PEFT took a stack of experts to be [expert, inputs, outputs] in every model.
  bool knows_expert_order() const { return knows_expert_order_; }

 private:
  double alpha_;
  std::vector<std::pair<text::tokenizer::Pcre, double>> alphas_;  // The first that matches wins.
  std::vector<std::string> parameters_;
  bool is_stabilized_;
  bool knows_expert_order_;
};

}  // namespace quire::serving::lora
