#include "serving/media/prompt.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "base/overloaded.h"
#include "models/vision/vision.h"
#include "serving/media/reader.h"
#include "serving/speech/speech_model.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

using models::Passage;
using Kind = Attachment::Kind;
using Tokens = std::vector<TokenId>;

std::string spell(const Service& service, std::span<const TokenId> tokens,
                  const std::string& field) {
  std::string text;
  for (const TokenId token : tokens) {
    const std::string_view spelling = service.codec().tokenizer_for(field).spelling(token);
    if (spelling.empty())
      throw RequestError(field, "The tokenizer lacks token {}, which stands for media.",
                         raw(token));
    text += spelling;
  }
  return text;
}

// The images of a prompt, or its videos. Each piece has one token until the text is tokenized.
class Series {
 public:
  Series(const Service& service, Kind kind, const models::Placeholder& placeholder,
         const Attachments& all, const std::string& field)
      : service_(service),
        name_(kind == Kind::image ? "image" : "video"),
        placeholder_(placeholder),
        field_(field) {
    for (const Attachment& one : all.list) {
      if (one.kind == kind) waiting_.push_back(&one);
    }
  }

  bool empty() const { return waiting_.empty(); }
  TokenId filler() const { return placeholder_.filler; }
  std::string marker_text() const { return spell(service_, {&placeholder_.marker, 1}, field_); }

  // What the passages replace, in a text or in tokens.
  template <typename Whole>
  std::vector<Range> find_in(const Whole& whole) const {
    const auto [marker, written] = spelled_as(whole);
    const auto find = [](const Whole& in, const Whole& part, size_t from) -> size_t {
      return std::search(in.begin() + from, in.end(), part.begin(), part.end()) - in.begin();
    };
    const size_t lead = find(written, marker, 0);
    std::vector<Range> places;
    for (size_t at = find(whole, marker, 0); at < whole.size();
         at = find(whole, marker, places.back().end())) {
      const size_t done = places.empty() ? 0 : places.back().end();
      const bool is_written =
          placeholder_.replaces_written && at >= done + lead &&
          at - lead + written.size() <= whole.size() &&
          std::equal(written.begin(), written.end(), whole.begin() + (at - lead));
      places.push_back({static_cast<int>(is_written ? at - lead : at),
                        static_cast<int>((is_written ? written : marker).size())});
    }
    expect_markers(places.size());
    return places;
  }

  void expect_markers(size_t count) const {
    if (count == waiting_.size()) return;
    throw RequestError(field_, "The prompt has {} of the placeholder {} for {} {}(s).", count,
                       marker_text(), waiting_.size(), name_);
  }

  // The text of the next. Its features are taken off `room`.
  std::string read_next(const Attachments& all, const std::string& salt, int& room) {
    const PassageCache::Pointer passage =
        service_.media().read_passage(*waiting_.at(read_++), all, salt, std::max(room, 0));
    std::string text;
    const Overloaded add{[&](const std::string& words) { text += words; },
                         [&](TokenId token) { text += spell(service_, {&token, 1}, field_); },
                         [&](const Passage::Piece& piece) {
                           text += spell(service_, {&placeholder_.filler, 1}, field_);
                           room -= piece.item->feature_count();
                           pieces_.push_back(piece);
                         }};
    for (const auto& part : passage->parts) std::visit(add, part);
    if (room >= 0) return text;
    throw RequestError(field_,
                       "This model's maximum context length is {} tokens. However, the prompt's "
                       "images and videos take more than that.",
                       service_.model().context());
  }

  const std::deque<Passage::Piece>& pieces() const { return pieces_; }
  Passage::Piece take_piece() {
    Passage::Piece piece = std::move(pieces_.front());
    pieces_.pop_front();
    return piece;
  }

 private:
  std::pair<std::string, std::string> spelled_as(const std::string& /*whole*/) const {
    return {marker_text(), spell(service_, placeholder_.written, field_)};
  }
  std::pair<Tokens, Tokens> spelled_as(const Tokens& /*whole*/) const {
    return {{placeholder_.marker}, placeholder_.written};
  }

  const Service& service_;
  const char* name_;
  const models::Placeholder& placeholder_;
  const std::string& field_;
  std::vector<const Attachment*> waiting_;
  size_t read_ = 0;
  std::deque<Passage::Piece> pieces_;
};

// One for each kind that there are any of.
std::vector<Series> series_of(const Service& service, const Attachments& all,
                              const std::string& field) {
  service.media().check(all.list);
  const models::Vision::Traits& traits = service.media().sight().vision->traits();
  std::vector<Series> result;
  const auto add = [&](const Series& series) {
    if (!series.empty()) result.push_back(series);
  };
  add({service, Kind::image, traits.image, all, field});
  if (traits.video) add({service, Kind::video, *traits.video, all, field});
  return result;
}

// `convert` turns a passage's text into the form of the whole.
template <typename Whole>
Whole with_passages(const Service& service, const Whole& whole, std::vector<Series>& all,
                    const Attachments& attachments, const std::string& salt, auto convert) {
  std::map<Range, Series*> places;
  for (Series& series : all) {
    for (const Range place : series.find_in(whole)) places.emplace(place, &series);
  }
  Whole result;
  int done = 0;
  int room = service.model().context();
  for (const auto& [place, series] : places) {
    const Whole passage = convert(series->read_next(attachments, salt, room));
    result.insert(result.end(), whole.begin() + std::min(done, place.first),
                  whole.begin() + place.first);
    result.insert(result.end(), passage.begin(), passage.end());
    done = place.end();
  }
  result.insert(result.end(), whole.begin() + done, whole.end());
  return result;
}

// Gives each piece its tokens, and its rotary coordinates.
MediaPrompt spread(const Service& service, const std::vector<TokenId>& tokens,
                   std::vector<Series>& all, const std::string& field) {
  for (const Series& series : all) {
    if (std::ranges::count(tokens, series.filler()) == std::ssize(series.pieces())) continue;
    throw RequestError(field, "The prompt's text cannot hold {}, which stands for media.",
                       spell(service, std::array{series.filler()}, field));
  }
  const bool is_whole = service.media().sight().vision->traits().items.attends_both_ways;
  MediaPrompt prompt;
  int next = 0;   // The coordinate of the next text.
  int start = 0;  // That of the pieces that lie over each other.
  for (const TokenId token : tokens) {
    const auto series = std::ranges::find(all, token, &Series::filler);
    if (series == all.end()) {
      prompt.tokens.push_back(token);
      ++next;
      continue;
    }
    const auto [item, columns, delay] = series->take_piece();
    const int count = item->feature_count();
    if (!delay) start = next;
    const int time = start + delay.value_or(0);
    next = columns == 0 ? next + count
                        : std::max(time + 1, start + std::max(columns, count / columns));
    prompt.media.inserts.push_back({item,
                                    static_cast<int>(prompt.tokens.size()),
                                    is_whole,
                                    columns,
                                    {time, start, start},
                                    next});
    prompt.tokens.insert(prompt.tokens.end(), count, token);
  }
  return prompt;
}

std::shared_ptr<const MediaItem> source_of(const Service& service, const Request& request,
                                           const Attachments& all, const std::string& field) {
  if (all.list.size() != 1 || all.list.front().kind != Kind::audio)
    throw RequestError(field, "This model takes one recording with a prompt, and nothing else.");
  const Attachment& audio = all.list.front();
  const SpeechModel& model = *service.speech();
  const auto recording = service.media().read_sound(audio, model, all.is_cancelled);
  if (recording->frames > model.window_frames()) {
    throw RequestError(audio.field, "{} lasts {:.1f} s, and a prompt takes at most {} s.",
                       audio.field, recording->seconds, model.seconds(model.window_frames()));
  }
  return salted(model.window(*recording, 0), request.cache_salt);
}

}  // namespace

MediaPrompt place_attachments(const Service& service, const Request& request, std::string_view text,
                              bool add_special_tokens, const Attachments& attachments,
                              const std::string& field) {
  if (attachments.list.empty())
    return {service.encode_prompt(request, text, add_special_tokens, field)};
  if (service.speech() != nullptr) {
    return place_attachments(service, request, service.encode_prompt(request, text, false, field),
                             attachments, field);
  }
  std::vector<Series> all = series_of(service, attachments, field);
  // Text that a passage starts or ends with may join its neighbours in one token.
  const std::string whole = with_passages(service, std::string(text), all, attachments,
                                          request.cache_salt, std::identity());
  return spread(service, service.encode_prompt(request, whole, add_special_tokens, field), all,
                field);
}

MediaPrompt place_attachments(const Service& service, const Request& request,
                              const std::vector<TokenId>& tokens, const Attachments& attachments,
                              const std::string& field) {
  if (attachments.list.empty()) return {tokens};
  if (service.speech() != nullptr)
    return {tokens, {.source = source_of(service, request, attachments, field)}};
  std::vector<Series> all = series_of(service, attachments, field);
  const auto encode = [&](const std::string& text) {
    return service.codec().encode(text, false, field);
  };
  const Tokens whole = with_passages(service, tokens, all, attachments, request.cache_salt, encode);
  return spread(service, whole, all, field);
}

Placeholders placeholders_for(const Service& service, const std::vector<Attachment>& attachments) {
  service.media().check(attachments);
  const models::Vision::Traits& traits = service.media().sight().vision->traits();
  const auto of_kind = [&](Kind kind, const std::optional<models::Placeholder>& own) {
    const auto count =
        static_cast<size_t>(std::ranges::count(attachments, kind, &Attachment::kind));
    if (count == 0 || !own) return Placeholders::OfKind{};
    return Placeholders::OfKind{spell(service, own->written, "messages"),
                                spell(service, {&own->marker, 1}, "messages"), count};
  };
  return {of_kind(Kind::image, traits.image), of_kind(Kind::video, traits.video)};
}

}  // namespace quire::serving
