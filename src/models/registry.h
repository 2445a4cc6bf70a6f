#pragma once

#include <string>
#include <string_view>

#include "models/network.h"

namespace quire::models {

struct Family {
  enum class Trait { none, encoder, outgrows_float16 };

  std::string_view name;  // What its architectures start with.
  std::string_view model_type;
  Model (*build)(const Blueprint&);
  Trait trait = Trait::none;
  Model (*build_mtp)(const Blueprint&) = nullptr;  // Its head for multi-token prediction.
};

struct Architecture {
  enum class Head { language, none, classifier };

  const Family* family;
  Head head;
};

// Throws an Error that lists what is supported.
Architecture find_architecture(const Config& config);

}  // namespace quire::models
