#include "serving/speech/speech_model.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "models/config.h"

namespace quire::serving {
namespace {

using models::Config;

constexpr int kTaps = 3;
constexpr int kMultilingualVocabulary = 51865;

Config read_if_present(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? Config::read(file) : Config::parse("{}");
}

SpeechTokens read_tokens(const std::filesystem::path& folder, const text::Tokenizer& tokenizer,
                         int vocab_size) {
  const auto named = [&](std::string_view name) {
    const std::vector<TokenId> found = tokenizer.encode(name, false);
    if (found.size() != 1 || raw(found.front()) >= vocab_size)
      throw Error("the tokenizer lacks Whisper's token {}", name);
    return found.front();
  };
  SpeechTokens tokens{.start = named("<|startoftranscript|>"),
                      .end = named("<|endoftext|>"),
                      .context = named("<|startofprev|>"),
                      .no_timestamps = named("<|notimestamps|>"),
                      .transcribe = named("<|transcribe|>"),
                      .translate = named("<|translate|>")};
  tokens.no_speech = TokenId{raw(tokens.no_timestamps) - 1};  // Its name varies.

  const Config own = read_if_present(folder / "generation_config.json");
  const auto list = [&](std::string_view key) {
    const Config holder = own.has(key) ? own : read_if_present(folder / "config.json");
    std::vector<TokenId> result;
    for (const int id : holder.find<std::vector<int>>(key).value_or(std::vector<int>{})) {
      if (id >= 0 && id < vocab_size) result.push_back(TokenId{id});
    }
    return result;
  };
  tokens.banned = list("suppress_tokens");
  tokens.banned_first = list("begin_suppress_tokens");
  tokens.latest_start = own.find<int>("max_initial_timestamp_index");
  if (!own.flag("is_multilingual", vocab_size >= kMultilingualVocabulary)) return tokens;
  for (int id = raw(tokens.start) + 1; id < raw(tokens.translate); ++id) {
    const std::string_view name = tokenizer.spelling(TokenId{id});  // As "<|en|>".
    if (name.size() > 4) tokens.languages.emplace(name.substr(2, name.size() - 4), TokenId{id});
  }
  return tokens;
}

}  // namespace

SpeechModel::SpeechModel(const std::filesystem::path& folder, const Program& program,
                         const text::Tokenizer* tokenizer)
    : window_frames_(kFramesInStep * program.all<op::CrossAttention>().front()->features) {
  if (tokenizer == nullptr) throw Error("a model that transcribes needs its tokenizer");
  tokens_ = read_tokens(folder, *tokenizer, program.vocab_size());

  const Config settings = read_if_present(folder / "processor_config.json")
                              .find<Config>("feature_extractor")
                              .value_or(read_if_present(folder / "preprocessor_config.json"));
  const Program& encoder = *program.encoder;
  mel_ = {.rate = settings.bounded("sampling_rate", 192'000, mel_.rate),
          .window = settings.bounded("n_fft", 1 << 12, mel_.window),
          .hop = settings.bounded("hop_length", 1 << 12, mel_.hop),
          .bands = encoder[encoder.all<op::Input>().front()->out].width / kFramesInStep / kTaps};
  if (mel_.window % 2 != 0) settings.refuse("n_fft", "it must be even");
  settings.require("feature_size", mel_.bands, "the model's num_mel_bins differs");
  settings.require("dither", 0.0, "only 0 is supported");
}

Recording SpeechModel::listen(std::vector<float> samples) const {
  const size_t count = samples.size();
  samples.resize(std::max(count, size_t{1} * window_frames_ * mel_.hop));
  return {media::log_mel(samples, mel_), std::max(static_cast<int>(count / mel_.hop), 1),
          static_cast<double>(count) / mel_.rate};
}

std::shared_ptr<const MediaItem> SpeechModel::window(const Recording& recording,
                                                     int first_frame) const {
  const size_t bands = mel_.bands;
  const int frames =
      std::min(window_frames_, static_cast<int>(recording.bands.size() / bands) - first_frame);
  // For each frame and band: the frame before, its own, and the one after.
  std::vector<float> taps(window_frames_ * bands * kTaps);
  for (int frame = 0; frame < window_frames_; ++frame) {
    for (int tap = 0, read = frame - 1; tap < kTaps; ++tap, ++read) {
      if (read < 0 || read >= frames) continue;
      const float* in = &recording.bands[(first_frame + read) * bands];
      for (size_t band = 0; band < bands; ++band)
        taps[(frame * bands + band) * kTaps + tap] = in[band];
    }
  }
  const std::span bytes = std::as_bytes(std::span(taps));
  const size_t patches = window_frames_ / kFramesInStep;
  MediaItem item{.inputs = {bytes.begin(), bytes.end()},
                 .patches = std::vector<Patch>(patches),
                 .sources = std::vector<int32_t>(patches)};
  std::iota(item.sources.begin(), item.sources.end(), 0);
  return seal(std::move(item));
}

}  // namespace quire::serving
