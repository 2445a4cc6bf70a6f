// Gemma 3: SigLIP, averaged down to a few tokens, which the language model attends over both ways.

#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "models/vision/processor.h"
#include "models/vision/vit.h"

namespace quire::models {
namespace {

constexpr std::string_view kDefaults = R"({"resample": 2, "size": 224,
    "pan_and_scan_min_crop_size": 256, "pan_and_scan_max_num_crops": 4,
    "pan_and_scan_min_ratio_to_activate": 1.2})";
const Keys kChangeable{"do_pan_and_scan", "pan_and_scan_min_crop_size",
                       "pan_and_scan_max_num_crops", "pan_and_scan_min_ratio_to_activate"};

// How many crops pan and scan makes along the longer side.
int count_crops(media::Size size, const Config& settings) {
  if (!settings.flag("do_pan_and_scan")) return 0;
  const auto [shorter, longer] = std::minmax(size.height, size.width);
  const double ratio = 1.0 * longer / shorter;
  if (ratio < settings.positive("pan_and_scan_min_ratio_to_activate")) return 0;
  const int least = settings.count("pan_and_scan_min_crop_size");
  const int wanted = std::min(longer / least, static_cast<int>(std::floor(ratio + 0.5)));
  const int count = std::min(settings.count("pan_and_scan_max_num_crops"), std::max(2, wanted));
  return std::min(shorter, ceil_div(longer, count)) < least ? 0 : count;
}

class Gemma3 final : public Vision {
 public:
  Gemma3(const Config& config, const ProcessorFiles& files)
      : shape_(config, kSiglipDefaults),
        settings_(files.image),
        width_(config.bounded("hidden_size", kMaxWidth, 2304)),
        end_(token_in(config, {"eoi_token_index", "eoi_token_id"}, 256000)) {
    const int features = config.count("mm_tokens_per_image", 256);
    block_ = shape_.side() / static_cast<int>(std::sqrt(features));
    if (features * block_ * block_ != shape_.patches())
      config.refuse("mm_tokens_per_image", "it must be a square that divides the patches");
    const Config settings = settings_.at_start(kDefaults, kChangeable);
    settings.require("do_resize", true, "the encoder takes one size");
    if (size_in(settings, "size") != media::Size{shape_.image_size, shape_.image_size})
      settings.refuse("size", "it must be the encoder's image_size");
    pixels_ = normalization_of(settings);
    const TokenId start = token_in(config, {"boi_token_index", "boi_token_id"}, 255999);
    traits_ = {
        .image = {start,
                  token_in(config, {"image_token_index", "image_token_id"}, 262144),
                  {start}},
        .items = {.patches = shape_.patches(), .features = features, .attends_both_ways = true}};
  }

  Program build_encoder(const Weights& weights) const override {
    Vit vit(shape_, weights, "model.vision_tower");
    const Scope projector = vit / "model.multi_modal_projector";
    Value x = merge(vit.output(pixels_), block_ * block_, true);
    x = normalize(x, (projector / "mm_soft_emb_norm").norm(x.width(), vit.epsilon(), 1));
    const WeightSpec matrix{(projector / "mm_input_projection_weight").name(),
                            WeightSpec::Role::matrix, x.width(), width_};
    return vit.features(linear(x, {Dense{matrix.transposed()}}));
  }

  Passage read_image(const media::Image& image, const Json& changes, int room) const override {
    const Config settings = settings_.with(changes, kDefaults, kChangeable);
    const int crops = count_crops(image.size, settings);
    check_room(int64_t{traits_.items.features} * (1 + crops), room);
    Passage passage;
    const auto add = [&](std::string_view before, const media::Image& part) {
      const media::Image square =
          media::resize(part, {shape_.image_size, shape_.image_size}, filter_of(settings));
      const Passage::Piece piece{seal(cut_into_patches(square, {shape_.patch, block_}))};
      passage.parts.insert(passage.parts.end(), {std::string(before) + "\n\n", traits_.image.marker,
                                                 piece, end_, std::string("\n\n")});
    };
    add(crops > 0 ? "Here is the original image " : "", image);
    const auto [height, width] = image.size;
    const int longer = std::max(height, width);
    for (int i = 0; i < crops; ++i) {
      const int first = std::min(i * ceil_div(longer, crops), longer - 1);
      const int count = std::min(ceil_div(longer, crops), longer - first);
      add(i == 0 ? " and here are some crops to help you see better " : " ",
          width >= height ? media::crop(image, 0, first, {height, count})
                          : media::crop(image, first, 0, {count, width}));
    }
    return passage;
  }

 private:
  VitShape shape_;
  Settings settings_;
  int width_;
  TokenId end_;
  int block_;
  op::Input::Pixels pixels_{};
};

}  // namespace

std::shared_ptr<const Vision> gemma3_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Gemma3>(config, files);
}

}  // namespace quire::models
