#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
#include "media/image.h"

namespace quire::serving {

// An image, a video or a recording, as a request names it.
struct Attachment {
  enum class Kind { image, video, audio };

  struct Url {
    std::string text;
  };
  struct File {
    std::string bytes;
  };
  using Source = std::variant<Url, File, media::Image>;

  // Where frames were taken from. What is unset takes them for a whole video.
  struct Timing {
    std::optional<double> rate;
    std::vector<int> indices;
    std::optional<int> total;
  };

  Kind kind;
  std::string field;             // For errors.
  std::vector<Source> sources;   // One, unless they are frames.
  std::optional<Timing> frames;  // Set if they are.
};

// All that a prompt comes with.
struct Attachments {
  std::vector<Attachment> list;        // Those of each kind are in the order of their placeholders.
  const Json* changes = nullptr;       // To the processor's settings: an object.
  std::function<bool()> is_cancelled;  // May be empty.
};

}  // namespace quire::serving
