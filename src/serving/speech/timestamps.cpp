#include "serving/speech/timestamps.h"

#include <algorithm>
#include <limits>

namespace quire::serving {
namespace {

constexpr int kRest = std::numeric_limits<int>::max();

void ban(std::span<uint32_t> mask, int first, int end) {
  for (int token = first; token < std::min<int64_t>(end, 32 * std::ssize(mask));) {
    const bool is_whole_word = token % 32 == 0 && end - token >= 32;
    mask[token / 32] &= is_whole_word ? 0 : ~(1U << token % 32);
    token += is_whole_word ? 32 : 1;
  }
}

class TimestampRules final : public engine::Constraint {
 public:
  explicit TimestampRules(const SpeechTokens& tokens) : tokens_(tokens) {}

  void restrict(std::span<uint32_t> mask) override {
    const int first = tokens_.first_timestamp();
    ban(mask, first - 1, first);
    if (now_.count == 0) {
      ban(mask, 0, first);
      if (tokens_.latest_start)
        ban(mask, first + std::clamp(*tokens_.latest_start, 0, 1 << 20) + 1, kRest);
      return;
    }
    // The timestamp that ends a segment may also start the next.
    const bool has_closed = now_.run == 1 && now_.count > 1;
    if (has_closed) ban(mask, 0, raw(tokens_.end));
    ban(mask, first, has_closed ? now_.latest : now_.run > 0 ? kRest : now_.latest + 1);
  }

  void accept(TokenId token) override {
    ++now_.count;
    now_.run = tokens_.is_timestamp(token) ? now_.run + 1 : 0;
    if (now_.run > 0) now_.latest = raw(token);
  }

  void mark() override { marked_ = now_; }
  void rewind() override { now_ = marked_; }

 private:
  struct State {
    int count = 0;
    int run = 0;  // Of timestamps, at the end.
    int latest = 0;
  };

  const SpeechTokens& tokens_;
  State now_;
  State marked_;
};

}  // namespace

std::shared_ptr<engine::Constraint> make_timestamp_rules(const SpeechTokens& tokens) {
  return std::make_shared<TimestampRules>(tokens);
}

WindowCut cut_window(const SpeechTokens& tokens, std::span<const TokenId> drawn, int frames) {
  const auto count = static_cast<int>(drawn.size());
  const auto is_stamp = [&](int i) { return i >= 0 && tokens.is_timestamp(drawn[i]); };
  const auto frame_at = [&](int i) {
    return SpeechModel::kFramesInStep * (raw(drawn[i]) - tokens.first_timestamp());
  };
  WindowCut cut{.heard_frames = frames};
  int first = 0;
  const auto close = [&](int end) {
    cut.parts.push_back({{first, end - first}, frame_at(first), frame_at(end - 1)});
    first = end;
  };
  for (int i = 1; i < count; ++i) {
    if (is_stamp(i - 1) && is_stamp(i)) close(i);
  }
  if (cut.parts.empty()) {
    int last = count - 1;
    while (last >= 0 && !is_stamp(last)) --last;
    cut.parts.push_back({{0, count}, 0, last >= 0 && frame_at(last) > 0 ? frame_at(last) : frames});
  } else if (is_stamp(count - 1) && !is_stamp(count - 2)) {
    close(count);  // A lone timestamp at the end says that no speech follows.
  } else if (cut.parts.back().end_frame > 0) {
    cut.heard_frames = cut.parts.back().end_frame;
  }
  return cut;
}

}  // namespace quire::serving
