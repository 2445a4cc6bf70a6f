#pragma once

#include <string>

#include "server/generate.h"
#include "server/json_writer.h"
#include "server/turn.h"

namespace quire::server::anthropic {

class Reply final : public Answer, private Turn::Listener {
 public:
  Reply(const Context& context, std::string id, const serving::Request& request);

  http::Response whole(std::span<const serving::Output> outputs) override;
  std::string_view events(const serving::Output& output) override;
  std::string failure_events(const Problem& problem) override;

 private:
  void opened(const Block& block) override;
  void extended(const Block& block, std::string_view piece) override;
  void closed(const Block& block) override;

  void write_message(JsonWriter& json, int cached_tokens) const;
  void write_stop(JsonWriter& json) const;
  void write_usage(JsonWriter& json, int cached_tokens) const;
  void append_delta(std::string_view type, std::string_view key, std::string_view piece);
  size_t block_index() const { return turn_.blocks().size() - 1; }

  const Context& context_;
  std::string id_;
  std::string model_;
  int prompt_tokens_;
  Turn turn_;
  bool started_ = false;
  std::string events_;
};

}  // namespace quire::server::anthropic
