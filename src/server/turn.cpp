#include "server/turn.h"

#include <algorithm>
#include <span>
#include <utility>

namespace quire::server {

void Turn::add(const serving::Output& output, Listener* listener) {
  tokens_ += static_cast<int>(output.tokens.size());
  reasoning_tokens_ += output.reasoning_tokens;
  cached_tokens_ = std::max(cached_tokens_, output.cached_tokens);

  // The rest of an open call comes before any text that shares its stretch.
  std::span calls(output.tool_calls);
  if (!calls.empty() && calls.front().index < calls_) {
    extend(calls.front().arguments, listener);
    calls = calls.subspan(1);
  }
  write(Block::Kind::reasoning, output.reasoning, listener);
  write(Block::Kind::text, output.text, listener);
  for (const serving::ToolCall& call : calls) {
    if (call.index == calls_) {
      open({.kind = Block::Kind::call, .call_id = call.id, .name = call.name}, listener);
      ++calls_;
    }
    extend(call.arguments, listener);
  }

  ending_ = output.ending;
  if (ending_ && listener != nullptr && !blocks_.empty()) listener->closed(blocks_.back());
}

bool Turn::is_cut_off() const {
  using enum serving::Ending::Reason;
  return ending_ && !ended_by(stop) && !ended_by(tool_calls);
}

void Turn::open(Block block, Listener* listener) {
  if (listener != nullptr && !blocks_.empty()) listener->closed(blocks_.back());
  blocks_.push_back(std::move(block));
  if (listener != nullptr) listener->opened(blocks_.back());
}

void Turn::extend(std::string_view piece, Listener* listener) {
  if (piece.empty()) return;
  blocks_.back().content += piece;
  if (listener != nullptr) listener->extended(blocks_.back(), piece);
}

void Turn::write(Block::Kind kind, std::string_view piece, Listener* listener) {
  if (piece.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) open({.kind = kind}, listener);
  extend(piece, listener);
}

}  // namespace quire::server
