#pragma once

// Which of transformers' modules each site of a program is a part of.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "program/adapter.h"

namespace quire::serving::lora {

// A module's weight, or a stack of experts' weights.
struct Target {
  // The rows that a site takes of one of the matrices.
  struct Use {
    Site site;
    int matrix;
    std::vector<int> outputs;
    float scale = 1;
  };

  int matrices;
  int outputs;
  int inputs;
  bool is_table = false;
  bool is_stack = false;
  bool has_inputs_first = false;
  std::vector<Use> uses;

  // Whether each output belongs to a site.
  bool is_whole() const;
};

// Those that `modules` names, under any spelling. A stack is named with its parameter, as in
// "experts.down_proj". Experts are found both stacked and one by one, however they were stored.
std::map<std::string, Target> find_targets(const Program& program, const std::set<Site>& sites,
                                           const std::set<std::string>& modules);

// The sites of the modules whose names end with one of these, such as "q_proj". With no ending,
// all. Throws an Error for one that no module has.
std::set<Site> choose_sites(const Program& program, const std::vector<std::string>& endings);

}  // namespace quire::serving::lora
