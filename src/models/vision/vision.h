#pragma once

// How a model sees: its processor, as transformers defines it, and its encoder.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "media/video.h"
#include "models/model.h"
#include "program/media.h"

namespace quire::models {

// What an image or a video becomes in a prompt.
struct Passage {
  // It takes a token for each of its features.
  struct Piece {
    std::shared_ptr<const MediaItem> item;
    int columns = 0;  // Unless 0, the features have rotary coordinates in rows of this many.
    // If set, it lies over the piece before it, this long after the first of them.
    std::optional<int> delay;
  };

  std::vector<std::variant<std::string, TokenId, Piece>> parts;
};

struct Placeholder {
  TokenId marker;                 // What a passage replaces.
  TokenId filler;                 // The token of its features.
  std::vector<TokenId> written;   // What a chat template writes, with the marker.
  bool replaces_written = false;  // Whether a passage replaces all of that, where it stands.
};

// Frames of a video.
struct Clip {
  std::vector<media::Image> frames;  // Resized as `size_frames` says.
  std::vector<int> indices;          // Of each, in the whole video.
  int total;                         // The frames of that.
  double rate;
};

class Vision {
 public:
  struct Traits {
    Placeholder image;
    std::optional<Placeholder> video;
    ItemBounds items;
    int deep_layers = 0;  // A feature has a further part for each of the first layers.
  };

  virtual ~Vision() = default;

  const Traits& traits() const { return traits_; }

  virtual Program build_encoder(const Weights& weights) const = 0;
  // As RopeSpec::axes, for the language model.
  virtual std::vector<uint8_t> rope_axes(int /*frequencies*/) const { return {}; }

  // `changes` is an object of the processor's settings. Each of these throws an Error, and does so
  // before the work if there would be more than `room` features. Any thread may call them.
  virtual Passage read_image(const media::Image& image, const Json& changes, int room) const = 0;
  // These three need a placeholder for video.
  virtual std::vector<int> choose_frames(const media::VideoInfo& video, const Json& changes) const;
  virtual media::Resizing size_frames(media::Size size, int count, const Json& changes,
                                      int room) const;
  virtual Passage read_video(const Clip& clip) const;

 protected:
  Traits traits_{};
};

// Null if the config has no encoder of images. `changes` is a JSON object, or empty. Throws an
// Error that names what is unsupported, or missing from the folder.
std::shared_ptr<const Vision> open_vision(const Config& config, const std::filesystem::path& folder,
                                          std::string_view changes);

}  // namespace quire::models
