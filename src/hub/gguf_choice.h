#pragma once

// A folder or a repository often holds one model in many GGUF files, one for each quantization.

#include <string_view>

#include "hub/model_files.h"
#include "hub/resolve.h"

namespace quire::hub {

// The parts of the GGUF model that is meant, or nothing if the other files are. `choice` is empty,
// a file's name, or a piece of one such as Q4_K_M. The Error for a choice that fits none, or
// several, lists those that `model` has.
FileNames choose_gguf(const FileNames& files, Files wanted, std::string_view choice,
                      std::string_view model);

}  // namespace quire::hub
