#include "cli/adapter_flags.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/flags/values.h"

namespace quire::cli {
namespace {

constexpr int kMostSlots = 1024;
constexpr int kMostRank = 512;

serving::AdapterSource read_source(const std::string& given) {
  serving::AdapterSource source;
  if (given.starts_with('{')) {
    const Json object = parse_json(given);
    for (const auto& [key, value] : object.items()) {
      std::string* member = key == "name"              ? &source.name
                            : key == "path"            ? &source.path
                            : key == "base_model_name" ? &source.parent
                                                       : nullptr;
      if (value.is_null()) continue;
      if (member == nullptr || !value.is_string())
        throw Error("takes only the strings name, path and base_model_name, and not {}", key);
      *member = value;
    }
  } else if (const size_t at = given.find('='); at != std::string::npos) {
    source = {given.substr(0, at), given.substr(at + 1)};
  }
  if (source.name.empty() || source.path.empty())
    throw Error("must be NAME=PATH, or JSON with name and path");
  return source;
}

Value sources(std::vector<serving::AdapterSource>& target) {
  Value value{.shape = Shape::words, .placeholder = "NAME=PATH..."};
  value.store = [&target](const Words& given) {
    target.clear();
    for (const std::string& one : given) target.push_back(read_source(one));
  };
  return value;
}

Value bounded(int& target, int most) {
  return word("N", std::to_string(target), [&target, most](const std::string& given) {
    target = static_cast<int>(parse_integer(given, 1, most));
  });
}

}  // namespace

FlagGroup adapter_flags(serving::AdapterOptions& options) {
  return {
      "LoRA",
      {
          {"--enable-lora", toggle(options.enabled), "Make room for adapters."},
          {"--lora-modules", sources(options.at_start),
           "Adapters to load at the start, each from a folder or the Hub. JSON with name, path and "
           "base_model_name will do too."},
          {"--max-loras", bounded(options.slots, kMostSlots), "The most adapters in a step."},
          {"--max-lora-rank", bounded(options.rank, kMostRank), "The highest rank of an adapter."},
          {"--max-cpu-loras", integer(options.most_kept, 1),
           "The adapters to keep in host memory: 16, or --max-loras if that is more. Others are "
           "read again when they are needed."},
          {"--lora-target-modules", list(options.modules, "NAME"),
           "Make room only for these modules, such as q_proj or experts."},
          {"--fully-sharded-loras", ignored(Shape::toggle)},
          {"--lora-extra-vocab-size", ignored(Shape::word)},
          {"--lora-dtype", missing(Shape::word, {"auto"})},
      }};
}

void check_adapter_flags(const serving::AdapterOptions& options, const Words& model_names) {
  if (!options.enabled && !options.at_start.empty())
    throw UsageError("--lora-modules needs --enable-lora");
  for (const serving::AdapterSource& source : options.at_start) {
    if (std::ranges::count(model_names, source.name) > 0)
      throw UsageError("--lora-modules names {}, which is a name of the model itself", source.name);
  }
}

}  // namespace quire::cli
