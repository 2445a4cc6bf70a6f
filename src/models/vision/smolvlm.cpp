// SmolVLM and Idefics3: SigLIP on the tiles of an image and on the whole, with squares of patches
// joined into a token.

#include <algorithm>

#include <fmt/core.h>

#include "base/rounding.h"
#include "models/vision/processor.h"
#include "models/vision/vit.h"

namespace quire::models {
namespace {

constexpr std::string_view kVitDefaults = R"({
    "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 16, "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh"})";

constexpr std::string_view kDefaults =
    R"({"resample": 1, "size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}})";
const Keys kChangeable{"size", "do_resize", "do_image_splitting"};

constexpr std::string_view kFence = "<fake_token_around_image>";
constexpr int kMaxSide = 4096;

// With the longer side set, and the other in proportion before `adjust` has it.
template <typename Adjust>
media::Size scaled(media::Size size, int longer, Adjust adjust) {
  const double ratio = 1.0 * size.width / size.height;
  const bool is_wide = size.width >= size.height;
  const int other = adjust(static_cast<int>(is_wide ? longer / ratio : longer * ratio));
  return is_wide ? media::Size{other, longer} : media::Size{longer, other};
}

media::Size first_size(media::Size size, const Config& settings) {
  if (!settings.flag("do_resize", true)) return size;
  if (!settings.has_object("size") || !settings.find<Config>("size")->has("longest_edge")) {
    size = size_in(settings, "size");
    if (std::max(size.height, size.width) > kMaxSide)
      settings.refuse("size", "a side may be at most 4096");
    return size;
  }
  const int longest = settings.find<Config>("size")->bounded("longest_edge", 1 << 20);
  size = scaled(size, longest, [](int side) { return std::max(side + side % 2, 1); });
  return longest <= kMaxSide ? size
                             : scaled(size, kMaxSide, [](int side) { return std::max(side, 1); });
}

class SmolVlm final : public Vision {
 public:
  SmolVlm(const Config& config, const ProcessorFiles& files)
      : shape_(config, kVitDefaults),
        settings_(files.image),
        width_(config.bounded("hidden_size", kMaxWidth, 4096)),
        block_(config.count("scale_factor", 2)) {
    if (shape_.side() % block_ != 0) config.refuse("scale_factor", "it must divide the patches");
    const Config settings = settings_.at_start(kDefaults, kChangeable);
    if (settings.find<Config>("max_image_size")->count("longest_edge") != shape_.image_size)
      settings.refuse("max_image_size", "it must be the encoder's image_size");
    pixels_ = normalization_of(settings);
    const TokenId token = token_in(config, {"image_token_id"}, 128257);
    traits_ = {
        .image = {token, token, {token}},
        .items = {.patches = shape_.patches(), .features = shape_.patches() / block_ / block_}};
  }

  Program build_encoder(const Weights& weights) const override {
    Vit vit(shape_, weights, "model.vision_model");
    const Value x = merge(vit.output(pixels_), block_ * block_);
    return vit.features(narrowing(vit / "model.connector.modality_projection.proj", x, width_));
  }

  Passage read_image(const media::Image& image, const Json& changes, int room) const override {
    const Config settings = settings_.with(changes, kDefaults, kChangeable);
    const media::Filter filter = filter_of(settings);
    const int side = shape_.image_size;
    const media::Size tile{side, side};
    const media::Size first = first_size(image.size, settings);
    const media::Size tiled =
        settings.flag("do_image_splitting", true)
            ? scaled(first, round_up(std::max(first.height, first.width), side),
                     [&](int other) { return round_up(std::max(other, 1), side); })
            : tile;
    const int rows = tiled == tile ? 0 : tiled.height / side;
    const int columns = tiled.width / side;
    check_room(traits_.items.features * (int64_t{rows} * columns + 1), room);

    const media::Image whole = media::resize(media::resize(image, first, filter), tiled, filter);
    Passage passage;
    const auto add = [&](const std::string& label, const media::Image& square) {
      passage.parts.emplace_back(std::string(kFence) + label);
      passage.parts.emplace_back(
          Passage::Piece{seal(cut_into_patches(square, {shape_.patch, block_}))});
    };
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        add(fmt::format("<row_{}_col_{}>", row + 1, column + 1),
            media::crop(whole, row * side, column * side, tile));
      }
      passage.parts.emplace_back(row + 1 < rows ? "\n" : "\n\n");
    }
    add("<global-img>", media::resize(whole, tile, filter));
    passage.parts.emplace_back(std::string(kFence));
    return passage;
  }

 private:
  VitShape shape_;
  Settings settings_;
  int width_;
  int block_;
  op::Input::Pixels pixels_{};
};

}  // namespace

std::shared_ptr<const Vision> smolvlm_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<SmolVlm>(config, files);
}

}  // namespace quire::models
