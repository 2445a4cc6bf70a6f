#include "server/audio/reply.h"

#include <cmath>
#include <ctime>
#include <utility>
#include <vector>

#include <zlib.h>

#include "base/strings.h"
#include "server/generate.h"
#include "server/json_writer.h"

namespace quire::server::audio {
namespace {

using serving::Segment;
using serving::TranscriptPiece;

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

// Part of a transcript must not pass for all of it.
std::optional<Problem> problem_of(const TranscriptPiece& all) {
  if (all.ending && all.ending->reason == serving::Ending::Reason::aborted)
    return Problem::plain(503, "The transcription was aborted before its end.");
  return find_problem(all.ending);
}

// Text that repeats itself has a high one.
double compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> packed(size);
  compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

void write_segments(JsonWriter& json, const std::vector<Segment>& segments, float temperature) {
  int id = 0;
  for (const Segment& segment : segments) {
    json.object([&] {
      json.member("id", id++);
      json.member("seek", segment.window_frame);
      json.member("start", segment.start);
      json.member("end", segment.end);
      json.member("text", segment.text);
      json.member("tokens", segment.tokens);
      json.member("temperature", std::round(temperature * 1e6) / 1e6);
      json.member("avg_logprob", std::fmax(segment.mean_logprob, -9999));
      json.member("compression_ratio", compression_ratio(segment.text));
      json.member("no_speech_prob", std::fmin(segment.no_speech, 1));
    });
  }
}

std::string subtitles(const std::vector<Segment>& segments, bool is_vtt) {
  const auto clock = [&](double seconds) {
    const int64_t ms = std::llround(seconds * 1000);
    return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60,
                       is_vtt ? '.' : ',', ms % 1000);
  };
  std::string out = is_vtt ? "WEBVTT\n\n" : "";
  int number = 0;
  for (const Segment& segment : segments) {
    if (!is_vtt) out += fmt::format("{}\n", ++number);
    out += fmt::format("{} --> {}\n", clock(segment.start), clock(segment.end));
    // A blank line would end the cue, and an arrow or a tag would be read as markup.
    for (const char c : trim(segment.text)) {
      if (is_vtt && (c == '<' || c == '>' || c == '&')) {
        out += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
      } else {
        out += c == '\n' || c == '\r' ? ' ' : c;
      }
    }
    out += "\n\n";
  }
  return out;
}

}  // namespace

bool Reply::add(TranscriptPiece piece) {
  all_.append(std::move(piece));
  return all_.ending.has_value();
}

http::Response Reply::whole() const {
  if (const std::optional<Problem> problem = problem_of(all_)) return problem->response();
  const std::string& format = heading_.format;
  if (format == "text") return {200, all_.text + "\n", kPlainText};
  if (format == "srt" || format == "vtt")
    return {200, subtitles(all_.segments, format == "vtt"), kPlainText};
  return {.body = json_object([&](JsonWriter& json) {
            json.member("text", all_.text);
            json.key("usage").object([&] {
              json.member("type", "duration");
              json.member("seconds", std::llround(std::ceil(all_.seconds)));
            });
            if (format == "json") return;
            json.member("task", heading_.translates ? "translate" : "transcribe");
            json.member("language", all_.language);
            json.member("duration", all_.seconds);
            json.key("segments").array([&] {
              write_segments(json, all_.segments, heading_.temperature);
            });
          })};
}

std::string Reply::events(TranscriptPiece piece) {
  const std::string delta = piece.text;
  const bool is_last = add(std::move(piece));
  if (const std::optional<Problem> problem = problem_of(all_))
    return fmt::format("data: {}\n\ndata: [DONE]\n\n", problem->json());
  const auto event = [&](bool ends) {
    return "data: " + json_object([&](JsonWriter& json) {
             json.member("type", ends ? "transcript.text.done" : "transcript.text.delta");
             json.member(ends ? "text" : "delta", ends ? all_.text : delta);
             json.member("id", heading_.id);
             json.member("object",
                         heading_.translates ? "translation.chunk" : "transcription.chunk");
             json.member("created", std::time(nullptr));
             json.member("model", heading_.model);
             json.key("choices").array([&] {
               json.object([&] {
                 json.key("delta").object([&] { json.member("content", ends ? "" : delta); });
                 json.key("finish_reason");
                 ends&& all_.ending ? json.value(name_of(all_.ending->reason))
                                    : json.value(nullptr);
               });
             });
             if (!ends || !heading_.reports_usage) return;
             json.key("usage").object([&] {
               json.member("type", "tokens");
               for (const char* name : {"prompt_tokens", "input_tokens"})
                 json.member(name, all_.prompt_tokens);
               for (const char* name : {"completion_tokens", "output_tokens"})
                 json.member(name, all_.output_tokens);
               json.member("total_tokens", all_.prompt_tokens + all_.output_tokens);
             });
           }) +
           "\n\n";
  };
  return (delta.empty() ? "" : event(false)) + (is_last ? event(true) + "data: [DONE]\n\n" : "");
}

}  // namespace quire::server::audio
