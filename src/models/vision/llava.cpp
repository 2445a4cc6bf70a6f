// LLaVA: hidden states of CLIP or SigLIP, through a small MLP.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/vision/processor.h"
#include "models/vision/vit.h"

namespace quire::models {
namespace {

constexpr std::string_view kClipDefaults = R"({
    "model_type": "clip_vision_model", "hidden_size": 768, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224, "patch_size": 32,
    "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"})";

constexpr std::string_view kClipProcessor = R"({
    "resample": 3, "size": 224, "do_center_crop": true, "crop_size": 224,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711]})";
constexpr std::string_view kSiglipProcessor =
    R"({"resample": 3, "size": {"height": 224, "width": 224}})";

// Those whose layers take features just as they take embeddings.
constexpr auto kTextModels = std::to_array<std::string_view>(
    {"gemma2", "llama", "mistral", "mixtral", "phi3", "qwen2", "qwen3"});

// Of an image between its resizing and its cropping, or after its padding.
constexpr int64_t kMostPixels = int64_t{1} << 27;

VitShape read_shape(const Config& config) {
  const Config vision = *config.find<Config>("vision_config");
  const std::string type = vision.find<std::string>("model_type").value_or("clip_vision_model");
  if (type != "clip_vision_model" && type != "siglip_vision_model")
    vision.refuse("model_type", "Quire supports only CLIP and SigLIP here");
  return {config, type == "clip_vision_model" ? kClipDefaults : kSiglipDefaults};
}

media::Size bounded_size(int64_t height, int64_t width) {
  if (height * width > kMostPixels) throw Error("its sides are too unequal");
  return {static_cast<int>(height), static_cast<int>(width)};
}

media::Size resized(media::Size size, const Config& settings) {
  if (settings.has_object("size") && settings.find<Config>("size")->has("height"))
    return size_in(settings, "size");
  const int64_t side = settings.has_object("size")
                           ? settings.find<Config>("size")->bounded("shortest_edge", 1 << 12)
                           : settings.bounded("size", 1 << 12);
  const int shorter = std::min(size.height, size.width);
  return bounded_size(side * size.height / shorter, side * size.width / shorter);
}

media::Image centre(const media::Image& image, media::Size size, std::array<uint8_t, 3> fill = {}) {
  return media::crop(image, (image.size.height - size.height) / 2,
                     (image.size.width - size.width) / 2, size, fill);
}

media::Image padded_to_square(const media::Image& image, const Config& settings) {
  std::vector mean = settings.find<std::vector<double>>("image_mean").value_or(std::vector{0.5});
  mean.resize(3, mean.front());
  std::array<uint8_t, 3> fill{};
  for (size_t i = 0; i < 3; ++i)
    fill[i] = static_cast<uint8_t>(std::clamp(mean[i], 0.0, 1.0) * 255);
  const int side = std::max(image.size.height, image.size.width);
  return centre(image, bounded_size(side, side), fill);
}

class Llava final : public Vision {
 public:
  Llava(const Config& config, const ProcessorFiles& files)
      : config_(config.with_defaults(R"({"vision_feature_layer": -2, "hidden_size": 4096,
            "vision_feature_select_strategy": "default", "projector_hidden_act": "gelu",
            "text_model_type": "llama"})")),
        shape_(read_shape(config)),
        settings_(files.image),
        layers_(*config_.find<std::vector<int>>("vision_feature_layer")),
        drops_first_(config_.find<std::string>("vision_feature_select_strategy") != "full") {
    if (std::ranges::count(kTextModels, *config_.find<std::string>("text_model_type")) == 0)
      config_.refuse("text_model_type", "Quire gives no images to that family");
    for (int& layer : layers_) layer += layer < 0 ? shape_.layers + 1 : 0;
    if (layers_.empty() || std::ranges::min(layers_) < 0 ||
        std::ranges::max(layers_) > shape_.layers)
      config_.refuse("vision_feature_layer", "the encoder has no such layer");

    const Config settings = settings_.at_start(defaults(), {});
    settings.require("do_resize", true, "the encoder takes one size");
    const char* last = settings.flag("do_center_crop") ? "crop_size" : "size";
    if (size_in(settings, last) != media::Size{shape_.image_size, shape_.image_size})
      settings.refuse(last, "it must be the encoder's image_size");
    pixels_ = normalization_of(settings);
    const TokenId token = token_in(config, {"image_token_index", "image_token_id"}, 32000);
    traits_ = {.image = {token, token, {token}},
               .items = {.patches = shape_.patches(),
                         .features = shape_.patches() - (drops_first_ ? 1 : 0)}};
  }

  Program build_encoder(const Weights& weights) const override {
    Vit vit(shape_, weights, "model.vision_tower");
    const std::vector<Value> states = vit.states(pixels_, std::ranges::max(layers_));
    Value x = merge(states[layers_.front()], 1);
    for (const int layer : std::span(layers_).subspan(1)) x = join(x, merge(states[layer], 1));

    const Scope projector = vit / "model.multi_modal_projector";
    const int width = config_.bounded("hidden_size", kMaxWidth);
    const bool bias = config_.flag("multimodal_projector_bias", true);
    x = linear(x, {widening(projector / "linear_1", x, width, bias)},
               activation_in(config_, "projector_hidden_act"));
    return vit.features(narrowing(projector / "linear_2", x, width, bias));
  }

  Passage read_image(const media::Image& image, const Json& changes, int room) const override {
    const Config settings = settings_.with(changes, defaults(), {});
    check_room(traits_.items.features, room);
    const auto scale = [&](const media::Image& one) {
      return media::resize(one, resized(one.size, settings), filter_of(settings));
    };
    const bool pads =
        settings.flag("do_pad") &&
        settings.find<std::string>("image_processor_type").value_or("").starts_with("Llava");
    const media::Image scaled = pads ? scale(padded_to_square(image, settings)) : scale(image);
    const media::Size square{shape_.image_size, shape_.image_size};
    if (!settings.flag("do_center_crop") && scaled.size != square)
      throw Error("it is not square, and this model's processor does not crop");
    MediaItem item = cut_into_patches(centre(scaled, square),
                                      {.patch = shape_.patch, .has_leader = shape_.is_clip});
    if (drops_first_) item.sources.erase(item.sources.begin());
    return {{Passage::Piece{seal(std::move(item))}}};
  }

 private:
  std::string_view defaults() const { return shape_.is_clip ? kClipProcessor : kSiglipProcessor; }

  Config config_;
  VitShape shape_;
  Settings settings_;
  std::vector<int> layers_;
  bool drops_first_;
  op::Input::Pixels pixels_{};
};

}  // namespace

std::shared_ptr<const Vision> llava_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Llava>(config, files);
}

}  // namespace quire::models
