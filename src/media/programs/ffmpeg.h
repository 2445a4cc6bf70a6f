#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "media/descriptor.h"
#include "media/programs/process.h"

namespace quire::media {

// Runs FFmpeg's programs on a file that cannot be trusted. All runs share one limit of time.
class Ffmpeg {
 public:
  using Arguments = std::vector<std::string>;

  // `format` is the name for messages.
  Ffmpeg(std::string_view file, std::string_view format, int64_t frame_pixels, Deadline deadline);

  Process probe(const Arguments& options) const;
  Process convert(const Arguments& output_options) const;

 private:
  Process start(Arguments command, const Arguments& after_input) const;

  std::string format_;
  int64_t frame_pixels_;
  Deadline deadline_;
  Descriptor file_;
};

}  // namespace quire::media
