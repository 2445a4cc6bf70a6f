#pragma once

// What the processors of all families share.

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

#include "media/resize.h"
#include "models/vision/vision.h"

namespace quire::models {

using Keys = std::initializer_list<std::string_view>;

// A processor's settings: its file's, under those of the server, under those of a request.
class Settings {
 public:
  Settings(Json file, std::string name, Json changes);

  // Both throw an Error if the changes have a key that is not `changeable`.
  Config at_start(std::string_view defaults, Keys changeable) const;
  Config with(const Json& changes, std::string_view defaults, Keys changeable) const;

 private:
  std::shared_ptr<const Json> file_;
  std::shared_ptr<const Json> changes_;
  std::string name_;
};

struct ProcessorFiles {
  Settings image;
  Settings video;
};

ProcessorFiles read_processor_files(const std::filesystem::path& folder, std::string_view changes);

op::Input::Pixels normalization_of(const Config& settings);
media::Filter filter_of(const Config& settings);
// An object with a height and a width, or one number for both.
media::Size size_in(const Config& settings, std::string_view key);

// The first of these keys that the config has. It must be within the vocabulary, if that is given.
TokenId token_in(const Config& config, Keys keys, int fallback);

// Throws an Error unless `features` fit.
void check_room(int64_t features, int room);

// How an item's patches are ordered. Each block of them is merged into a feature.
struct Cutting {
  int patch;
  int block = 1;   // Its side, in patches.
  int window = 0;  // Unless 0, the side of a window, in blocks.
  bool has_leader = false;
};

// A patch has the same square of each frame. Pixels past the last whole block are left out. The
// features are the leader, and then the blocks row by row.
MediaItem cut_into_patches(std::span<const media::Image* const> frames, const Cutting& cutting);
MediaItem cut_into_patches(const media::Image& image, const Cutting& cutting);

}  // namespace quire::models
