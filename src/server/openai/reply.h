#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/generate.h"
#include "server/json_writer.h"
#include "server/openai/call.h"
#include "server/openai/logprobs.h"
#include "server/routes.h"
#include "serving/output.h"

namespace quire::server::openai {

// Puts a request's outputs into the protocol's words. This class has the envelope, usage and the
// order of a stream. A subclass has what a choice looks like.
class Reply : public Answer {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole_object;
    std::string_view chunk_object;
  };

  Reply(const Context& context, const Call& call, const Names& names);

  http::Response whole(std::span<const serving::Output> outputs) override;
  std::string_view events(const serving::Output& output) override;
  std::string failure_events(const Problem& problem) override;

  const std::string& id() const { return id_; }

 protected:
  // Each writes members of an object.
  virtual void write_whole_choice(JsonWriter& json, const serving::Output& output) const = 0;
  virtual void write_whole_extras(JsonWriter& /*json*/, const serving::Output& /*first*/) const {}

  // Calls write_chunk, once or more. `opens` is set for a choice's first output.
  virtual void write_chunks(const serving::Output& output, bool opens) = 0;

  virtual std::string_view finish_reason(serving::Ending::Reason reason) const;

  // Both arguments write members: those of the chunk's one choice, and others of the chunk.
  void write_chunk(int choice, std::invocable<JsonWriter&> auto write_choice,
                   std::invocable<JsonWriter&> auto write_extras) {
    JsonWriter json = open_chunk();
    json.key("choices").array([&] { json.object([&] { write_choice(json); }); });
    write_extras(json);
    close_chunk(json, choice);
  }

  void write_ending(JsonWriter& json, const serving::Output& output) const;
  void write_token_ids(JsonWriter& json, const serving::Output& output) const;
  void write_prompt_ids(JsonWriter& json, int choice) const;
  void write_prompt_logprobs(JsonWriter& json, const serving::Output& output) const;

  size_t prompt_index(int choice) const { return choice / call_.request.choices; }
  const Call& call() const { return call_; }
  const LogprobWriter& logprobs() const { return logprobs_; }

 private:
  struct Tally {
    bool opened = false;
    int output_tokens = 0;
    int reasoning_tokens = 0;
    int cached_tokens = 0;
  };

  void count(const serving::Output& output);
  void write_envelope(JsonWriter& json, std::string_view object) const;
  void write_total_usage(JsonWriter& json) const;
  JsonWriter open_chunk();
  void close_chunk(JsonWriter& json, int choice);
  void close_stream();

  const Context& context_;
  std::string model_;
  Call call_;
  LogprobWriter logprobs_;
  std::string id_;
  int64_t created_;
  std::string_view whole_object_;
  std::string chunk_start_;
  std::vector<Tally> tallies_;
  std::string events_;
};

// Generates, and answers the exchange through `reply`. `names` has those that differ from the other
// route's.
void generate(const Context& context, const ExchangePtr& exchange, Call call,
              std::shared_ptr<Reply> reply, FieldNames names);

}  // namespace quire::server::openai
