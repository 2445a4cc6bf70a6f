#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "serving/media/attachment.h"
#include "serving/service.h"

namespace quire::serving {

struct TranscriptionRequest {
  Attachment audio{Attachment::Kind::audio};
  std::string language;  // Its code. Empty detects it.
  std::string context;   // Text that came before, or that shows how to spell.
  bool translates = false;
  bool wants_times = false;            // A recording of more than one window gets them in any case.
  bool wants_odds = false;             // Of silence, and of the tokens.
  Request settings{.temperature = 0};  // For each window, but for its prompt.
  std::function<bool()> is_cancelled;  // Asked while the recording is read. May be empty.
};

struct Segment {
  int window_frame;  // Where its window starts.
  double start;      // In seconds.
  double end;
  std::string text;
  std::vector<TokenId> tokens;
  double mean_logprob;  // Both are of its window.
  double no_speech;
};

// A stretch of a transcript.
struct TranscriptPiece {
  std::string text;
  std::vector<Segment> segments;  // Only if there are times. Their text is in `text` too.
  std::string language;
  double seconds = 0;  // Of the recording.
  int prompt_tokens = 0;
  int output_tokens = 0;
  std::optional<Ending> ending;  // Set in the last, and in no other.

  void append(TranscriptPiece next);
};

// Reads the recording on the caller's thread, and then runs as Service::generate does. Throws
// Unavailable, or a RequestError.
Generation transcribe(Service& service, TranscriptionRequest request,
                      std::function<void(TranscriptPiece)> sink);

}  // namespace quire::serving
