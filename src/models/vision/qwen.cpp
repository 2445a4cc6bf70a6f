// The processors of Qwen2-VL to Qwen3.5. An image keeps its proportions, and a video is a series of
// images with two frames in each patch.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "base/error.h"
#include "base/rounding.h"
#include "models/vision/processor.h"
#include "models/vision/qwen_tower.h"

namespace quire::models {
namespace {

using enum QwenShape::Version;

constexpr std::string_view kImageDefaults = R"({
    "resample": 3, "size": {"shortest_edge": 3136, "longest_edge": 1003520},
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711]})";
constexpr std::string_view kVideoDefaults = R"({
    "resample": 3, "size": {"shortest_edge": 100352, "longest_edge": 602112},
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711]})";
constexpr std::string_view kThirdVideoDefaults =
    R"({"resample": 3, "size": {"shortest_edge": 131072, "longest_edge": 786432}})";
const Keys kChangeable{"size",       "min_pixels", "max_pixels", "fps",
                       "num_frames", "min_frames", "max_frames"};

constexpr int kMaxRatio = 200;
constexpr int kMaxFrames = 1 << 14;
constexpr int kMaxPatches = 1 << 17;

struct PixelRange {
  double least;
  double most;
};

PixelRange pixel_range(const Config& settings) {
  const auto bound = [&](const char* own, const char* edge) -> double {
    if (settings.has(own)) return settings.count(own);
    const Config size = settings.find<Config>("size").value_or(settings);
    return size.count(size.has(own) ? own : edge);
  };
  return {bound("min_pixels", "shortest_edge"), bound("max_pixels", "longest_edge")};
}

// In units. `frames` of the size are to be within the range together.
media::Size fit(media::Size size, int unit, PixelRange range, int frames = 1) {
  const auto [shorter, longer] = std::minmax(size.height, size.width);
  if (longer > int64_t{kMaxRatio} * shorter)
    throw Error("one side is more than {} times as long as the other", kMaxRatio);
  const auto each = [&](auto units) {
    return media::Size{static_cast<int>(units(size.height)), static_cast<int>(units(size.width))};
  };
  const media::Size nearest = each([&](double side) { return std::nearbyint(side / unit); });
  const double given = static_cast<double>(size.pixels()) * frames;
  const double pixels = static_cast<double>(nearest.pixels()) * unit * unit * frames;
  if (pixels > range.most) {
    const double factor = std::sqrt(given / range.most);
    return each([&](double side) { return std::max(1.0, std::floor(side / factor / unit)); });
  }
  if (pixels >= range.least) return nearest;
  const double factor = std::sqrt(range.least / given);
  return each([&](double side) { return std::ceil(side * factor / unit); });
}

class Qwen final : public Vision {
 public:
  Qwen(const Config& config, const ProcessorFiles& files, QwenShape::Version version)
      : config_(config),
        shape_(config, version),
        files_(files),
        start_(token_in(config, {"vision_start_token_id"}, version == v3_5 ? 248053 : 151652)),
        end_(token_in(config, {"vision_end_token_id"}, version == v3_5 ? 248054 : 151653)) {
    const Config image = files_.image.at_start(kImageDefaults, kChangeable);
    const Config video = files_.video.at_start(video_defaults(), kChangeable);
    pixels_ = normalization_of(image);
    for (const Config& settings : {image, video}) {
      settings.require("do_resize", true, "only true is supported");
      settings.require("cap_pixels_per_frame", false, "only false is supported");
      settings.require("patch_size", shape_.patch, "the encoder's differs");
      settings.require("merge_size", shape_.block, "the encoder's differs");
      settings.require("temporal_patch_size", shape_.frames, "the encoder's differs");
    }
    const auto placeholder = [&](std::string_view key, int fallback) {
      const TokenId token = token_in(config, {key}, fallback);
      return Placeholder{token, token, {start_, token, end_}};
    };
    // Rounding up to the least size may add a row and a column to a long, thin image.
    const auto most_of = [&](PixelRange range, int frames) {
      const double area = 1.0 * shape_.unit() * shape_.unit() * frames;
      return std::max(range.most / area, 2 * range.least / area + 2 * kMaxRatio);
    };
    const int square = shape_.block * shape_.block;
    const auto features = static_cast<int>(std::min<double>(
        1.0 * kMaxPatches / square,
        std::max(most_of(pixel_range(image), 1),
                 most_of(pixel_range(video), shape_.is_third() ? shape_.frames : 1))));
    traits_ = {.image = placeholder("image_token_id", version == v3_5 ? 248056 : 151655),
               .items = {.patches = features * square, .features = features, .is_one_size = false},
               .deep_layers = static_cast<int>(shape_.deep_layers.size())};
    const op::Input::Pixels of_video = normalization_of(video);
    if (of_video.mean == pixels_.mean && of_video.deviation == pixels_.deviation) {
      traits_.video = placeholder("video_token_id", version == v3_5 ? 248057 : 151656);
      traits_.video->replaces_written = shape_.is_third();
    }
  }

  Program build_encoder(const Weights& weights) const override {
    return build_qwen_tower(shape_, weights, pixels_);
  }

  std::vector<uint8_t> rope_axes(int frequencies) const override {
    std::vector sections = shape_.version == v3_5 ? std::vector{11, 11, 10}
                           : shape_.version == v3 ? std::vector{24, 20, 20}
                                                  : std::vector{16, 24, 24};
    const char* key = config_.has("rope_parameters") ? "rope_parameters" : "rope_scaling";
    const Config rope = config_.find<Config>(key).value_or(config_);
    sections = rope.find<std::vector<int>>("mrope_section").value_or(sections);
    if (sections.size() != 3 || std::ranges::min(sections) < 0 ||
        (!shape_.is_third() &&
         std::reduce(sections.begin(), sections.end(), int64_t{0}) != frequencies))
      rope.refuse("mrope_section", "it must divide a head's frequencies in three");
    std::vector<uint8_t> axes;
    for (int i = 0; i < frequencies; ++i) {
      if (shape_.is_third()) {
        axes.push_back(i / 3 < sections[i % 3] ? i % 3 : 0);
      } else {
        axes.push_back(i < sections[0] ? 0 : i < sections[0] + sections[1] ? 1 : 2);
      }
    }
    return axes;
  }

  Passage read_image(const media::Image& image, const Json& changes, int room) const override {
    const Config settings = files_.image.with(changes, kImageDefaults, kChangeable);
    const media::Size grid = fit(image.size, shape_.unit(), pixel_range(settings));
    check_size(grid, 1, room);
    const media::Image resized = media::resize(image, in_pixels(grid), filter_of(settings));
    return {{piece_of({&resized, 1})}};
  }

  std::vector<int> choose_frames(const media::VideoInfo& video,
                                 const Json& changes) const override {
    const Config settings = files_.video.with(changes, video_defaults(), kChangeable);
    const double by_rate = std::max<double>(video.frames / video.rate * settings.positive("fps", 2),
                                            settings.count("min_frames", 4));
    const int most = settings.bounded("max_frames", kMaxFrames, 768);
    int count = settings.bounded("num_frames", kMaxFrames,
                                 static_cast<int>(std::min<double>(by_rate, most)));
    count = std::min(count, video.frames);
    if (!shape_.is_third()) count = std::max(count - count % shape_.frames, 1);
    std::vector<int> indices(count);
    for (int i = 1; i < count; ++i) {
      indices[i] = static_cast<int>(shape_.is_third()
                                        ? std::nearbyint(i * ((video.frames - 1.0) / (count - 1)))
                                        : static_cast<float>(i * (1.0 * video.frames / count)));
    }
    return indices;
  }

  media::Resizing size_frames(media::Size size, int count, const Json& changes,
                              int room) const override {
    const Config settings = files_.video.with(changes, video_defaults(), kChangeable);
    const int moments = ceil_div(count, shape_.frames);
    const media::Size grid = video_grid(size, moments, settings);
    check_size(grid, moments, room);
    return {in_pixels(grid), filter_of(settings)};
  }

  Passage read_video(const Clip& clip) const override {
    const auto count = static_cast<int>(clip.frames.size());
    const int moments = ceil_div(count, shape_.frames);
    Passage passage;
    for (int moment = 0; moment < moments; ++moment) {
      const Range frames{moment * shape_.frames,
                         std::min(shape_.frames, count - moment * shape_.frames)};
      Passage::Piece piece = piece_of(frames.of(clip.frames));
      if (!shape_.is_third()) {
        if (moment > 0)
          piece.delay = static_cast<int>(static_cast<float>(moment) * time_step(clip));
        passage.parts.emplace_back(piece);
        continue;
      }
      const double seconds =
          (clip.indices[frames.first] / clip.rate + clip.indices[frames.end() - 1] / clip.rate) / 2;
      passage.parts.insert(passage.parts.end(),
                           {fmt::format("<{:.1f} seconds>", seconds), start_, piece, end_});
    }
    return passage;
  }

 private:
  std::string_view video_defaults() const {
    return shape_.is_third() ? kThirdVideoDefaults : kVideoDefaults;
  }

  // From one moment to the next, in rotary positions.
  float time_step(const Clip& clip) const {
    if (shape_.version == v2) return 1;
    const double rate = static_cast<double>(clip.frames.size()) / clip.total * clip.rate;
    const float step = static_cast<float>(shape_.config.positive("tokens_per_second")) *
                       static_cast<float>(shape_.frames / rate);
    if (step * static_cast<float>(clip.frames.size()) > 0x1p20F) throw Error("it lasts too long");
    return step;
  }

  media::Size video_grid(media::Size size, int moments, const Config& settings) const {
    const int unit = shape_.unit();
    if (!shape_.is_third()) return fit(size, unit, pixel_range(settings));
    if (const int shorter = std::min(size.height, size.width); shorter < unit) {
      const double factor = 1.0 * unit / shorter;
      size = {static_cast<int>(size.height * factor), static_cast<int>(size.width * factor)};
    }
    return fit(size, unit, pixel_range(settings), moments * shape_.frames);
  }

  void check_size(media::Size grid, int moments, int room) const {
    check_room(grid.pixels() * moments, room);
    if (grid.pixels() > traits_.items.features) {
      throw Error("it takes {} tokens, and the server was started for at most {}: lower max_pixels",
                  grid.pixels(), traits_.items.features);
    }
  }

  media::Size in_pixels(media::Size grid) const {
    return {grid.height * shape_.unit(), grid.width * shape_.unit()};
  }

  // The last frame stands in for any that are missing.
  Passage::Piece piece_of(std::span<const media::Image> frames) const {
    std::vector<const media::Image*> all(shape_.frames, &frames.back());
    for (size_t i = 0; i < frames.size(); ++i) all[i] = &frames[i];
    return {seal(cut_into_patches(all, {shape_.patch, shape_.block, shape_.window})),
            frames.front().size.width / shape_.unit()};
  }

  Config config_;
  QwenShape shape_;
  ProcessorFiles files_;
  TokenId start_;
  TokenId end_;
  op::Input::Pixels pixels_{};
};

}  // namespace

std::shared_ptr<const Vision> qwen2_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Qwen>(config, files, v2);
}

std::shared_ptr<const Vision> qwen2_5_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Qwen>(config, files, v2_5);
}

std::shared_ptr<const Vision> qwen3_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Qwen>(config, files, v3);
}

std::shared_ptr<const Vision> qwen3_5_vision(const Config& config, const ProcessorFiles& files) {
  return std::make_shared<Qwen>(config, files, v3_5);
}

}  // namespace quire::models
