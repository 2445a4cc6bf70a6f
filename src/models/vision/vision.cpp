#include "models/vision/vision.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/vision/processor.h"

namespace quire::models {

// Each is defined in a file of this folder.
using VisionFunction = std::shared_ptr<const Vision>(const Config&, const ProcessorFiles&);
VisionFunction gemma3_vision, llava_vision, qwen2_vision, qwen2_5_vision, qwen3_vision,
    qwen3_5_vision, smolvlm_vision;

namespace {

struct VisionFamily {
  std::string_view model_type;
  VisionFunction* open;
};

constexpr auto kFamilies = std::to_array<VisionFamily>({
    {"gemma3", gemma3_vision},
    {"idefics3", smolvlm_vision},
    {"llava", llava_vision},
    {"qwen2_vl", qwen2_vision},
    {"qwen2_5_vl", qwen2_5_vision},
    {"qwen3_5", qwen3_5_vision},
    {"qwen3_5_moe", qwen3_5_vision},
    {"qwen3_vl", qwen3_vision},
    {"qwen3_vl_moe", qwen3_vision},
    {"smolvlm", smolvlm_vision},
});

}  // namespace

std::vector<int> Vision::choose_frames(const media::VideoInfo& /*video*/,
                                       const Json& /*changes*/) const {
  throw Error("this model takes no video");
}

media::Resizing Vision::size_frames(media::Size /*size*/, int /*count*/, const Json& /*changes*/,
                                    int /*room*/) const {
  throw Error("this model takes no video");
}

Passage Vision::read_video(const Clip& /*clip*/) const { throw Error("this model takes no video"); }

std::shared_ptr<const Vision> open_vision(const Config& config, const std::filesystem::path& folder,
                                          std::string_view changes) {
  if (!config.has("vision_config")) return nullptr;
  const std::string type = config.find<std::string>("model_type").value_or("");
  const auto* family = std::ranges::find(kFamilies, type, &VisionFamily::model_type);
  if (family == kFamilies.end()) config.refuse("model_type", "Quire has no encoder for its images");
  return family->open(config, read_processor_files(folder, changes));
}

}  // namespace quire::models
