#pragma once

#include <string>
#include <string_view>

#include "cli/bench/serve/outcome.h"
#include "cli/event_reader.h"
#include "hub/http.h"

namespace quire::cli::bench {

// Follows one streamed reply, of completions or of chat.
class Recorder {
 public:
  void start(double arrival, double now);

  // Throws an Error if the stream is at fault, or reports a failure.
  void feed(std::string_view bytes, double now);

  void end(const hub::http::Response& response, const std::string& fault);

  // Does the work that can wait until the clock has stopped. Counts of tokens are 0 unless the
  // server gave them.
  Outcome take_outcome();

 private:
  void read_event(std::string_view data);
  void read_choice(std::string_view choice);
  void read_usage(std::string_view usage);

  Outcome outcome_;
  EventReader events_;
  std::string escaped_text_;
  double last_read_ = 0;
  bool has_chunk_ = false;
};

}  // namespace quire::cli::bench
