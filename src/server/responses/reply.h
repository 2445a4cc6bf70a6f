#pragma once

#include <optional>
#include <string>

#include "server/generate.h"
#include "server/json_writer.h"
#include "server/responses/store.h"
#include "server/responses/text_logprobs.h"
#include "server/turn.h"

namespace quire::server::responses {

// What is known of a response before the model runs.
struct Heading {
  std::string id;
  std::string opening;  // The start of its JSON, up to the members that change.
  int prompt_tokens = 0;
  bool logprobs = false;
  std::string reasoning_end;  // The model's marker, if it reasons.
  bool background = false;
  std::optional<Transcript> history;  // If it is to be stored.
};

class Reply final : public Answer, private Turn::Listener {
 public:
  Reply(const Context& context, Heading heading);

  http::Response whole(std::span<const serving::Output> outputs) override;
  std::string_view events(const serving::Output& output) override;
  std::string failure_events(const Problem& problem) override;

  // For the background: the response before it has any output, and once it has all.
  std::string body(std::string_view status) const;
  StoredResponse running() const;
  StoredResponse finished(const serving::Output& output);

 private:
  void opened(const Block& block) override;
  void extended(const Block& block, std::string_view piece) override;
  void closed(const Block& block) override;

  void take(const serving::Output& output, Turn::Listener* listener);
  std::string_view final_status() const;
  bool is_cut_off(size_t index) const;
  StoredResponse record(std::string body);

  void write_item(JsonWriter& json, size_t index, bool done) const;
  void write_part(JsonWriter& json, const Block& block) const;
  void write_usage(JsonWriter& json) const;
  std::string item_id(size_t index) const;

  void open_stream();
  void announce(std::string_view type, std::string_view response);
  void append(std::string_view type, std::invocable<JsonWriter&> auto write_members);
  void append_about_block(std::string_view type, std::invocable<JsonWriter&> auto write_members);
  void append_item(std::string_view type, bool done);

  const Context& context_;
  Heading heading_;
  std::string item_stem_;
  Turn turn_;
  std::optional<Problem> problem_;
  TextLogprobs logprobs_;
  int sequence_number_ = 0;
  std::string events_;
};

}  // namespace quire::server::responses
