#pragma once

// A GGUF file, in the terms of a checkpoint of transformers.

#include <filesystem>
#include <memory>
#include <string_view>

#include "hub/gguf.h"
#include "models/config.h"
#include "models/weights.h"

namespace quire::models {

// What the metadata amounts to. Throws an Error that names an architecture or a key that is not
// supported. `overrides` is as for Config::read.
Config gguf_config(const hub::Gguf& gguf, std::string_view overrides);

// `file` is a config.json that takes the place of the metadata.
Config gguf_config(const hub::Gguf& gguf, const std::filesystem::path& file,
                   std::string_view overrides);

// Under the names, and with the values, that they had before the conversion.
std::unique_ptr<Weights> gguf_weights(std::shared_ptr<const hub::Gguf> gguf, const Config& config);

}  // namespace quire::models
