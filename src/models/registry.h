#pragma once

#include <string>
#include <string_view>

#include "models/network.h"

namespace quire::models {

struct Family {
  std::string_view name;  // What its architectures start with.
  std::string_view model_type;
  Model (*build)(const Blueprint&);
  bool is_encoder = false;
};

struct Architecture {
  enum class Head { language, none, classifier };

  const Family* family;
  Head head;
};

// Throws an Error that lists what is supported.
Architecture find_architecture(const Config& config);

}  // namespace quire::models
