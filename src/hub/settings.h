#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "hub/resolve.h"

namespace quire::hub {

// What Hugging Face's own tools take from the environment.
struct Settings {
  std::string endpoint;  // Without a final slash.
  std::filesystem::path cache;
  std::string token;
  bool offline;
  std::chrono::seconds query_timeout;
  std::chrono::seconds download_timeout;
};

// What `model` says wins over the environment.
Settings read_settings(const ModelReference& model);

// Replaces a leading "~", which no shell has seen in a config file or after "=".
std::filesystem::path expand_home(const std::string& path);

}  // namespace quire::hub
