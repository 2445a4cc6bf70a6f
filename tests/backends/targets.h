#pragma once

#include <algorithm>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "backends/select.h"
#include "engine/scheduler_config.h"
#include "models/model.h"
#include "program/passes.h"

namespace quire::test {

// One back end in one precision.
struct Target {
  std::string kernels;  // "cuda", or an instruction set.
  DType dtype;
  bool invariant = false;

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const engine::SchedulerConfig& config, int threads = 2,
                                      const Speculation& speculation = {}) const {
    const Device device = kernels == "cuda" ? Device::cuda : Device::cpu;
    auto executable = select_backend(device, {threads, kernels})
                          ->compile(program, weights,
                                    {.dtype = dtype,
                                     .limits = config.limits,
                                     .batch_invariant = invariant,
                                     .speculation = speculation,
                                     .media = config.media});
    executable->allocate_cache(config.pages);
    return executable;
  }
};

inline std::ostream& operator<<(std::ostream& out, const Target& target) {
  std::string name = target.kernels;
  std::ranges::replace(name, '-', '_');
  return out << name << '_' << name_of(target.dtype) << (target.invariant ? "_invariant" : "");
}

inline std::vector<Target> cpu_targets() {
  std::vector<Target> targets;
  for (const std::string& set : cpu::instruction_sets()) {
    for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
      if (dtype == DType::bf16 || !set.ends_with("-bf16")) targets.push_back({set, dtype});
    }
  }
  return targets;
}

inline std::vector<Target> invariant_targets() {
  std::vector<Target> targets = cpu_targets();
  if (has_nvidia_gpu() && select_backend(Device::cuda, {})->device().can_be_invariant) {
    targets.insert(targets.end(), {{"cuda", DType::bf16, true}, {"cuda", DType::f16, true}});
  }
  return targets;
}

inline std::vector<Target> all_targets() {
  std::vector<Target> targets = invariant_targets();
  if (has_nvidia_gpu())
    targets.insert(targets.end(), {{"cuda", DType::bf16}, {"cuda", DType::f16}});
  return targets;
}

inline Program random_model(const std::string& config, bool fused = true) {
  Program program =
      models::build_model(models::Config::parse(config), *models::random_weights()).program;
  if (fused) {
    fuse(program);
    select_early(program);
  }
  return program;
}

}  // namespace quire::test
