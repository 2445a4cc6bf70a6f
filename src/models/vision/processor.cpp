#include "models/vision/processor.h"

#include <algorithm>
#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::models {
namespace {

constexpr int kMaxSide = 1 << 14;

void apply(const Json& changes, const std::string& name, Keys changeable, Json& settings) {
  Config::from(changes, name).allow_only(changeable);
  // Qwen's two older keys would win over it.
  if (changes.contains("size")) {
    settings.erase("min_pixels");
    settings.erase("max_pixels");
  }
  settings.merge_patch(changes);
}

// transformers 5 keeps all in one file, and version 4 has a file for each part.
std::optional<Settings> read_part(const std::filesystem::path& folder, const char* member,
                                  const char* own_file, const Json& changes) {
  for (const char* name : {"processor_config.json", own_file}) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    const Json whole = read_json(folder / name);
    if (!whole.is_object()) throw Error("{} does not hold a JSON object", (folder / name).string());
    const Json part = name == own_file ? whole : whole.value(member, Json());
    if (part.is_object()) return Settings(part, (folder / name).string(), changes);
  }
  return std::nullopt;
}

std::array<float, 3> for_each_colour(const Config& settings, std::string_view key, double factor) {
  std::vector values = settings.find<std::vector<double>>(key).value_or(std::vector{0.5});
  if (values.size() == 1) values.resize(3, values[0]);
  if (values.size() != 3) settings.refuse(key, "it must have a number for each of three colours");
  std::array<float, 3> result{};
  for (size_t i = 0; i < 3; ++i) result[i] = static_cast<float>(values[i] * factor);
  return result;
}

void add_patch(std::span<const media::Image* const> frames, int size, const Patch& patch,
               MediaItem& item) {
  item.patches.push_back(patch);
  const size_t start = item.inputs.size();
  item.inputs.resize(start + frames.size() * 3 * size * size);
  if (patch.y == Patch::kLeader) return;
  std::byte* out = &item.inputs[start];
  for (size_t colour = 0; colour < 3; ++colour) {
    for (const media::Image* frame : frames) {
      for (int y = patch.y * size; y < (patch.y + 1) * size; ++y) {
        const uint8_t* in =
            &frame->rgb[3 * (size_t{1} * y * frame->size.width + size_t{1} * patch.x * size)];
        for (int x = 0; x < size; ++x, in += 3) *out++ = std::byte{in[colour]};
      }
    }
  }
}

}  // namespace

Settings::Settings(Json file, std::string name, Json changes)
    : file_(std::make_shared<const Json>(std::move(file))),
      changes_(std::make_shared<const Json>(std::move(changes))),
      name_(std::move(name)) {}

Config Settings::at_start(std::string_view defaults, Keys changeable) const {
  return with(Json::object(), defaults, changeable);
}

Config Settings::with(const Json& changes, std::string_view defaults, Keys changeable) const {
  Json settings = parse_json(defaults);
  for (const auto& [key, value] : file_->items()) {
    if (!value.is_null()) settings[key] = value;
  }
  apply(*changes_, "--mm-processor-kwargs", changeable, settings);
  apply(changes, "mm_processor_kwargs", changeable, settings);
  return Config::from(std::move(settings), changes.empty() ? name_ : "mm_processor_kwargs");
}

ProcessorFiles read_processor_files(const std::filesystem::path& folder, std::string_view changes) {
  const Json own = changes.empty() ? Json::object() : parse_json(changes);
  const auto image = read_part(folder, "image_processor", "preprocessor_config.json", own);
  if (!image) throw Error("{} has no preprocessor_config.json", folder.string());
  return {
      *image,
      read_part(folder, "video_processor", "video_preprocessor_config.json", own).value_or(*image)};
}

op::Input::Pixels normalization_of(const Config& settings) {
  const double range =
      settings.flag("do_rescale", true) ? 1 / settings.positive("rescale_factor", 1.0 / 255) : 1;
  if (!settings.flag("do_normalize", true)) {
    const auto deviation = static_cast<float>(range);
    return {{}, {deviation, deviation, deviation}};
  }
  const op::Input::Pixels pixels{for_each_colour(settings, "image_mean", range),
                                 for_each_colour(settings, "image_std", range)};
  if (std::ranges::min(pixels.deviation) <= 0) settings.refuse("image_std", "it must be positive");
  return pixels;
}

media::Filter filter_of(const Config& settings) {
  const int number = settings.find<int>("resample").value_or(-1);
  if (number < 0 || number > 3)
    settings.refuse("resample", "Quire has only nearest, Lanczos, bilinear and bicubic: 0 to 3");
  return static_cast<media::Filter>(number);
}

media::Size size_in(const Config& settings, std::string_view key) {
  if (!settings.has_object(key)) {
    const int side = settings.bounded(key, kMaxSide);
    return {side, side};
  }
  const Config size = *settings.find<Config>(key);
  return {size.bounded("height", kMaxSide), size.bounded("width", kMaxSide)};
}

TokenId token_in(const Config& config, Keys keys, int fallback) {
  const auto* found = std::ranges::find_if(keys, [&](auto key) { return config.has(key); });
  const std::string_view key = *(found == keys.end() ? keys.begin() : found);
  const int id = config.find<int>(key).value_or(fallback);
  if (id < 0 || id >= config.find<int>("vocab_size").value_or(id + 1))
    config.refuse(key, "it must be within the vocabulary");
  return TokenId{id};
}

void check_room(int64_t features, int room) {
  if (features > room)
    throw Error("it takes {} tokens, and the context has room for {} more", features, room);
}

MediaItem cut_into_patches(std::span<const media::Image* const> frames, const Cutting& cutting) {
  const auto [size, block, window, has_leader] = cutting;
  const int rows = frames.front()->size.height / size / block;
  const int columns = frames.front()->size.width / size / block;
  const int leaders = has_leader ? 1 : 0;
  MediaItem item{.sources = std::vector<int32_t>(leaders + rows * columns)};
  item.inputs.reserve(frames.size() * 3 * size * size * (leaders + rows * columns * block * block));
  if (has_leader) add_patch(frames, size, {.y = Patch::kLeader}, item);

  const auto add_block = [&](int row, int column) {
    item.sources[leaders + row * columns + column] = item.patch_count();
    for (int i = 0; i < block * block; ++i) {
      add_patch(
          frames, size,
          {row * block + i / block, column * block + i % block, rows * block, columns * block},
          item);
    }
  };
  const int side = window > 0 ? window : std::max(rows, columns);
  for (int top = 0; top < rows; top += side) {
    for (int left = 0; left < columns; left += side) {
      const int width = std::min(side, columns - left);
      for (int i = 0; i < width * std::min(side, rows - top); ++i)
        add_block(top + i / width, left + i % width);
      if (window > 0) item.window_ends.push_back(item.patch_count());
    }
  }
  return item;
}

MediaItem cut_into_patches(const media::Image& image, const Cutting& cutting) {
  return cut_into_patches(std::array{&image}, cutting);
}

}  // namespace quire::models
