#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "media/spectrogram.h"
#include "program/media.h"
#include "program/program.h"
#include "text/tokenizer.h"

namespace quire::serving {

// Sound, as a spectrogram.
struct Recording {
  std::vector<float> bands;  // Frame after frame. A short one has silence up to a whole window.
  int frames;                // Without that.
  double seconds;
};

// The tokens that steer Whisper.
struct SpeechTokens {
  TokenId start;
  TokenId end;  // All before it are text.
  TokenId context;
  TokenId no_speech;
  TokenId no_timestamps;  // All after it are timestamps.
  TokenId transcribe;
  TokenId translate;
  std::map<std::string, TokenId> languages;  // By code. Empty if it knows only English.
  std::vector<TokenId> banned;
  std::vector<TokenId> banned_first;
  std::optional<int> latest_start;  // Of a window's first timestamp, in steps.

  int first_timestamp() const { return raw(no_timestamps) + 1; }
  bool is_text(TokenId token) const { return token < end; }
  bool is_timestamp(TokenId token) const { return token > no_timestamps; }
};

// What a model that transcribes needs around it. Any number of threads may use it.
class SpeechModel {
 public:
  static constexpr int kFramesInStep = 2;  // A patch, and the unit of timestamps.

  // Throws an Error that names the file at fault.
  SpeechModel(const std::filesystem::path& folder, const Program& program,
              const text::Tokenizer* tokenizer);

  const SpeechTokens& tokens() const { return tokens_; }
  int rate() const { return mel_.rate; }
  int window_frames() const { return window_frames_; }
  double seconds(int frames) const { return 1.0 * frames * mel_.hop / mel_.rate; }

  Recording listen(std::vector<float> samples) const;
  std::shared_ptr<const MediaItem> window(const Recording& recording, int first_frame) const;

 private:
  media::MelSettings mel_;
  int window_frames_;
  SpeechTokens tokens_{};
};

}  // namespace quire::serving
