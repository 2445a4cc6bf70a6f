#include "serving/speech/transcription.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <mutex>
#include <utility>

#include "base/strings.h"
#include "serving/media/reader.h"
#include "serving/speech/speech_model.h"
#include "serving/speech/timestamps.h"
#include "serving/text_codec.h"
#include "text/detokenizer.h"

namespace quire::serving {
namespace {

using Sink = std::function<void(TranscriptPiece)>;
using Reason = Ending::Reason;

// "en-US" is taken for "en". Empty if it is to be detected.
std::string read_language(const TranscriptionRequest& request, const SpeechTokens& tokens) {
  std::string code = request.language.substr(0, request.language.find_first_of("-_"));
  for (char& letter : code) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (!tokens.languages.empty()) {
    if (request.language.empty() || tokens.languages.contains(code)) return code;
    std::string known;
    for (const auto& [name, token] : tokens.languages)
      known.append(known.empty() ? "" : ", ").append(name);
    throw RequestError("language", "language is \"{:.40}\", but this model knows only {}.",
                       request.language, known);
  }
  if (request.translates || (!code.empty() && code != "en"))
    throw RequestError("language", "This model knows only English, and does not translate.");
  return "en";
}

// Each stage is an ordinary request with the window as its source, so the encoder runs once for
// them all. A stage's sink owns the transcription, and starts the next.
class Transcription : public std::enable_shared_from_this<Transcription> {
 public:
  Transcription(Service& service, TranscriptionRequest request, Sink sink)
      : service_(service),
        model_(*service.speech()),
        tokens_(model_.tokens()),
        tokenizer_(*service.codec().tokenizer()),
        request_(std::move(request)),
        sink_(std::move(sink)),
        language_(read_language(request_, tokens_)),
        context_(read_context()),
        recording_(service.media().read_sound(request_.audio, model_, request_.is_cancelled)),
        has_times_(request_.wants_times || recording_->frames > model_.window_frames()),
        detokenizer_(tokenizer_, {}, true) {
    request_.audio.sources.clear();
    request_.is_cancelled = {};
  }

  void start() {
    const std::scoped_lock lock(mutex_);
    submit_next();
    request_.settings.admitted = true;
  }

  void abort() {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    running_.reset();
  }

 private:
  enum class Stage { language, silence, text };

  std::vector<TokenId> read_context() const {
    const std::string_view text = trim(request_.context);
    if (text.empty()) return {};
    std::vector<TokenId> all = service_.codec().encode(" " + std::string(text), false, "prompt");
    if (!std::ranges::all_of(all, [&](TokenId token) { return tokens_.is_text(token); }))
      throw RequestError("prompt", "prompt cannot hold the model's special tokens.");
    const ptrdiff_t most = std::max(service_.model().context() / 2 - 1, 0);
    all.erase(all.begin(), all.end() - std::min(most, std::ssize(all)));
    all.insert(all.begin(), tokens_.context);
    return all;
  }

  // Asks which of these tokens opens the transcript.
  Request probe(std::vector<TokenId> choices) const {
    const Request& settings = request_.settings;
    return {.prompts = {{tokens_.start}},
            .temperature = 0,
            .seed = 0,
            .allowed_tokens = std::move(choices),
            .max_tokens = 1,
            .logprobs = 0,
            .replica = settings.replica,
            .admitted = settings.admitted,
            .priority = settings.priority,
            .cache_salt = settings.cache_salt,
            .adapter = settings.adapter};
  }

  Request text_request() const {
    std::vector<TokenId> prompt = context_;
    prompt.push_back(tokens_.start);
    if (!tokens_.languages.empty()) {
      prompt.push_back(tokens_.languages.at(language_));
      prompt.push_back(request_.translates ? tokens_.translate : tokens_.transcribe);
    }
    if (!has_times_) prompt.push_back(tokens_.no_timestamps);

    Request request = request_.settings;
    const int room = service_.model().context() - static_cast<int>(prompt.size());
    request.max_tokens = std::max(std::min(request.max_tokens.value_or(room), room), 1);
    request.prompts = {std::move(prompt)};
    for (const TokenId token : tokens_.banned)
      request.biases.push_back({token, -std::numeric_limits<float>::infinity()});
    request.stop_tokens = {tokens_.end};
    if (request_.wants_odds) request.logprobs = 0;
    return request;
  }

  void submit_next() {
    if (!window_) window_ = salted(model_.window(*recording_, seek_), request_.settings.cache_salt);
    stage_ = language_.empty()                    ? Stage::language
             : request_.wants_odds && !no_speech_ ? Stage::silence
                                                  : Stage::text;
    std::vector<TokenId> choices{tokens_.no_speech};
    if (stage_ == Stage::language) {
      choices.clear();
      for (const auto& [code, token] : tokens_.languages) choices.push_back(token);
    }
    Request request = stage_ == Stage::text ? text_request() : probe(std::move(choices));
    if (stage_ == Stage::text) news_.prompt_tokens += static_cast<int>(request.prompts[0].size());
    if (request.admitted) request.arrival = Clock::now();
    request.media = {{.source = window_}};
    request.detokenize = false;
    request.adjust = [this](engine::Request& sequence) { adjust(sequence); };
    running_.emplace(service_.generate(
        std::move(request),
        [self = shared_from_this()](const Output& output) { self->receive(output); }));
  }

  void adjust(engine::Request& sequence) const {
    sequence.sampling.scores = Sampling::Scores::raw_logprobs;
    if (stage_ != Stage::text) return;
    if (has_times_) {
      sequence.constraint = make_timestamp_rules(tokens_);
      sequence.sampling.rivals = tokens_.first_timestamp();
      return;
    }
    if (!tokens_.banned_first.empty()) sequence.min_tokens = 1;
    sequence.early_bans = tokens_.banned_first;
  }

  // The sink may abort the transcription, so it is called without the lock.
  void receive(const Output& output) {
    std::unique_lock lock(mutex_);
    if (stage_ == Stage::text) take_text(output);
    if (output.ending) news_.ending = proceed(output);
    if (news_.text.empty() && news_.segments.empty() && !news_.ending) return;
    TranscriptPiece piece = std::exchange(news_, {});
    piece.language = language_;
    piece.seconds = recording_->seconds;
    lock.unlock();
    sink_(std::move(piece));
  }

  // With times, text is certain only once its segment is closed.
  void take_text(const Output& output) {
    for (const ScoredToken& one : output.tokens) {
      ++news_.output_tokens;
      logprob_ += one.logprob;
      if (one.token != tokens_.end) drawn_.push_back(one.token);
      if (!has_times_) write({&one.token, 1});
      if (!has_times_ || drawn_.size() < 2 || one.token == tokens_.end) continue;
      if (tokens_.is_timestamp(drawn_.end()[-2]) && tokens_.is_timestamp(drawn_.back()))
        write_drawn(drawn_.size() - 1);
    }
  }

  void write_drawn(size_t end) {
    if (end > written_) write(std::span(drawn_).subspan(written_, end - written_));
    written_ = std::max(written_, end);
  }

  void write(std::span<const TokenId> tokens) {
    for (const TokenId token : tokens) {
      if (!tokens_.is_text(token)) continue;
      std::string text = detokenizer_.push(token);
      if (!has_begun_) text.erase(0, text.find_first_not_of(' '));
      has_begun_ = has_begun_ || !text.empty();
      news_.text += text;
    }
  }

  // Returns the frames that are done with.
  int close_window() {
    const int frames = std::min(model_.window_frames(), recording_->frames - seek_);
    if (!has_times_) return frames;
    const WindowCut cut = cut_window(tokens_, drawn_, frames);
    write_drawn(cut.parts.back().tokens.end());
    for (const auto& [range, first_frame, end_frame] : cut.parts) {
      const std::span own = range.of(drawn_);
      std::vector<TokenId> words;
      std::ranges::copy_if(own, std::back_inserter(words),
                           [&](TokenId one) { return tokens_.is_text(one); });
      if (words.empty()) continue;
      const auto time = [&](int frame) {
        return std::min(model_.seconds(seek_ + frame), recording_->seconds);
      };
      news_.segments.push_back({seek_,
                                time(first_frame),
                                time(end_frame),
                                tokenizer_.decode(words, true),
                                {own.begin(), own.end()},
                                logprob_ / static_cast<double>(drawn_.size() + 1),
                                no_speech_.value_or(0)});
    }
    return cut.heard_frames;
  }

  // Gives the ending if it is over.
  std::optional<Ending> proceed(const Output& last) {
    const Reason reason = last.ending->reason;
    if (reason != Reason::stop && reason != Reason::length) return last.ending;
    if (aborted_) return Ending{Reason::aborted};
    if (stage_ == Stage::language) {
      for (const auto& [code, token] : tokens_.languages) {
        if (token == last.tokens.at(0).token) language_ = code;
      }
      if (language_.empty())
        return Ending{.reason = Reason::failed, .fault = "no language was found"};
    } else if (stage_ == Stage::silence) {
      no_speech_ = std::exp(last.tokens.at(0).logprob);
    } else {
      is_cut_ = is_cut_ || reason == Reason::length;
      seek_ += close_window();
      if (seek_ >= recording_->frames) {
        news_.text += detokenizer_.finish();
        return Ending{is_cut_ ? Reason::length : Reason::stop};
      }
      window_.reset();
      no_speech_.reset();
      drawn_.clear();
      written_ = 0;
      logprob_ = 0;
    }
    try {
      submit_next();
      return std::nullopt;
    } catch (const Unavailable& fault) {
      return service_.failure() ? Ending{.reason = Reason::failed, .fault = fault.what()}
                                : Ending{Reason::aborted};
    } catch (const RequestError& fault) {
      return Ending{.reason = Reason::stuck, .fault = fault.what()};
    }
  }

  Service& service_;
  const SpeechModel& model_;
  const SpeechTokens& tokens_;
  const text::Tokenizer& tokenizer_;
  TranscriptionRequest request_;
  Sink sink_;
  std::string language_;
  std::vector<TokenId> context_;
  std::shared_ptr<const Recording> recording_;
  bool has_times_;

  std::mutex mutex_;
  Stage stage_ = Stage::language;
  std::optional<Generation> running_;
  bool aborted_ = false;
  bool is_cut_ = false;  // Whether any window reached its limit of tokens.
  text::Detokenizer detokenizer_;
  bool has_begun_ = false;
  TranscriptPiece news_;

  // Of the current window.
  int seek_ = 0;
  std::shared_ptr<const MediaItem> window_;
  std::optional<double> no_speech_;
  std::vector<TokenId> drawn_;
  size_t written_ = 0;
  double logprob_ = 0;
};

}  // namespace

void TranscriptPiece::append(TranscriptPiece next) {
  text += next.text;
  std::ranges::move(next.segments, std::back_inserter(segments));
  language = std::move(next.language);
  seconds = next.seconds;
  prompt_tokens += next.prompt_tokens;
  output_tokens += next.output_tokens;
  ending = std::move(next.ending);
}

Generation transcribe(Service& service, TranscriptionRequest request, Sink sink) {
  if (service.speech() == nullptr) throw RequestError("", "This model does not transcribe.");
  const auto work = std::make_shared<Transcription>(service, std::move(request), std::move(sink));
  work->start();
  return Generation([weak = std::weak_ptr(work)] {
    if (const auto open = weak.lock()) open->abort();
  });
}

}  // namespace quire::serving
