#pragma once

#include <filesystem>

#include "program/backend.h"

namespace quire::serving::lora {

// What an adapter is read for.
struct Base {
  const Program& program;
  const WeightSource& weights;
  const CompileOptions& options;
};

// The matrices of the folder that PEFT has saved. Throws an Error that names the tensor or the key
// which does not fit, as no part of an adapter may be left out.
std::map<Site, LowRank> read_peft(const std::filesystem::path& folder, const Base& base);

}  // namespace quire::serving::lora
