#include "hub/gguf_choice.h"

#include <algorithm>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "base/error.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

// The first part of each. An "mmproj" is the image encoder that goes with a model.
std::vector<std::string> list_models(const FileNames& files) {
  FileNames firsts;
  for (const std::string& name : files) {
    const std::string file = lower_case(name.substr(name.rfind('/') + 1));
    if (file.ends_with(".gguf") && !file.starts_with('.') &&
        file.find("mmproj") == std::string::npos)
      firsts.insert(*with_sibling_shards(name).begin());
  }
  return {firsts.begin(), firsts.end()};
}

// F16 is not in BF16, and Q6_K is not in Q6_K_L.
bool has_word(std::string_view name, std::string_view word) {
  const std::string text = "/" + lower_case(name);
  for (const char before : {'-', '.', '_', '/'}) {
    for (const char after : {'-', '.', '/'}) {
      if (text.find(before + lower_case(word) + after) != std::string::npos) return true;
    }
  }
  return false;
}

bool prefers_other_files(const FileNames& files, Files wanted) {
  if (wanted == Files::gguf) return false;
  if (wanted == Files::all) return has_weights(files);
  return std::ranges::any_of(files, is_text_file) || !find_extra_text(files).empty();
}

}  // namespace

FileNames choose_gguf(const FileNames& files, Files wanted, std::string_view choice,
                      std::string_view model) {
  if (choice.empty() && prefers_other_files(files, wanted)) return {};
  if (choice.ends_with(".gguf") && files.contains(choice))
    return with_sibling_shards(std::string(choice));
  const std::vector<std::string> all = list_models(files);
  if (all.empty()) {
    if (choice.empty() && wanted != Files::gguf) return {};
    throw Error("{} has no model in GGUF format", model);
  }
  std::vector<std::string> fitting = all;
  if (!choice.empty())
    std::erase_if(fitting, [&](const std::string& name) { return !has_word(name, choice); });
  if (fitting.empty())
    throw Error("{} has no GGUF file for {}, only {}", model, choice, fmt::join(all, ", "));
  if (fitting.size() > 1) {
    throw Error(
        "{} has several GGUF models: {}. Choose one by adding its type to the name, as in :Q4_K_M, "
        "or a slash and its file",
        model, fmt::join(fitting, ", "));
  }
  return with_sibling_shards(fitting.front());
}

}  // namespace quire::hub
