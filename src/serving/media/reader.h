#pragma once

#include <string>
#include <vector>

#include "program/media.h"
#include "serving/media/allowance.h"
#include "serving/media/attachment.h"
#include "serving/media/passage_cache.h"
#include "serving/media/sight.h"
#include "serving/options.h"

namespace quire::serving {

class SpeechModel;
struct Recording;

// Fetches, decodes and processes attachments, on the caller's thread. Any number of threads may use
// it, and a few at a time decode. What reads throws a RequestError that blames the attachment.
class MediaReader {
 public:
  // Throws an Error if the folder for local files is missing.
  MediaReader(Sight sight, const Options& options);

  const Sight& sight() const { return sight_; }
  const MediaOptions& options() const { return options_; }

  // Whether the model and the server take so many images and videos.
  void check(const std::vector<Attachment>& attachments) const;

  // An image or a video, which may have `room` features. `salt` keeps caches apart.
  PassageCache::Pointer read_passage(const Attachment& attachment, const Attachments& all,
                                     const std::string& salt, int room);

  // Waits while the recordings that are still in use take too much memory.
  std::shared_ptr<const Recording> read_sound(const Attachment& attachment,
                                              const SpeechModel& model,
                                              const std::function<bool()>& is_cancelled);

 private:
  Attachment download(const Attachment& attachment,
                      const std::function<bool()>& is_cancelled) const;
  models::Passage process(Attachment attachment, const Json& changes, int room,
                          const std::function<bool()>& is_cancelled) const;

  Sight sight_;
  MediaOptions options_;
  VisionOptions limits_;
  PassageCache cache_;
  Allowance files_;  // That are being downloaded, or wait to be decoded.
  Allowance decoders_;
  Allowance recorded_bytes_;
};

// The same item, which no request with another salt shares.
std::shared_ptr<const MediaItem> salted(const std::shared_ptr<const MediaItem>& item,
                                        const std::string& salt);

}  // namespace quire::serving
