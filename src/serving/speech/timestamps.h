#pragma once

// How Whisper's timestamps divide a window into segments.

#include <memory>
#include <span>
#include <vector>

#include "engine/constraint.h"
#include "serving/speech/speech_model.h"

namespace quire::serving {

// Timestamps open the output, come in pairs except at its end, and never go back. `tokens` must
// outlive the result.
std::shared_ptr<engine::Constraint> make_timestamp_rules(const SpeechTokens& tokens);

struct WindowCut {
  struct Part {
    Range tokens;
    int first_frame;  // Both count from the window's start.
    int end_frame;
  };

  std::vector<Part> parts;
  int heard_frames;  // The next window starts after these. Any tokens after the parts are of it.
};

// `drawn` lacks the end token, and the window has `frames` of sound.
WindowCut cut_window(const SpeechTokens& tokens, std::span<const TokenId> drawn, int frames);

}  // namespace quire::serving
