#pragma once

#include <string>

#include "server/http/exchange.h"
#include "serving/speech/transcription.h"

namespace quire::server::audio {

// A transcript in the words of OpenAI's audio API.
class Reply {
 public:
  struct Heading {
    std::string id;
    std::string model;
    std::string format;
    bool translates;
    float temperature;
    bool reports_usage;
  };

  explicit Reply(Heading heading) : heading_(std::move(heading)) {}

  // Returns whether that was the last.
  bool add(serving::TranscriptPiece piece);
  http::Response whole() const;

  // Adds it too. Each event has the members of both vLLM's chunks and OpenAI's events.
  std::string events(serving::TranscriptPiece piece);

 private:
  Heading heading_;
  serving::TranscriptPiece all_;
};

}  // namespace quire::server::audio
