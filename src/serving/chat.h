#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/json.h"
#include "serving/service.h"
#include "text/chat_template.h"

namespace quire::serving {

struct ToolChoice {
  enum class Mode { none, automatic, required, named };

  Mode mode = Mode::automatic;
  std::string name;      // For Mode::named.
  bool parallel = true;  // Allow more than one call in a turn.
};

// A conversation, whatever protocol it came in. Messages and tools have the form that chat
// templates expect, which is that of OpenAI's chat completions. It points into the caller's JSON.
struct Chat {
  const Json* messages = nullptr;
  const Json* tools = nullptr;
  ToolChoice tool_choice;
  const Json* variables = nullptr;  // An object: documents and whatever else the template reads.
  std::optional<std::string> reasoning_effort;
  std::optional<int> reasoning_budget;  // In tokens.
  bool include_reasoning = true;
  text::ChatTemplate::Options turn;
  bool add_special_tokens = false;
  std::optional<std::string> template_source;  // Replaces the model's chat template.
  const Json* processor_changes = nullptr;     // An object, for its images and videos.
  std::vector<std::string> attachment_fields;  // If set, what errors call those, in order.
  std::function<bool()> is_cancelled;          // May be empty.
};

// Gives `request` its prompt, and all that the chat's tools and the model's reasoning call for.
// Set the request's other members first. Returns the prompt's text. Throws a RequestError.
std::string prepare_chat(const Service& service, const Chat& chat, Request& request);

// The text of the prompt that prepare_chat() makes. Throws a RequestError.
std::string render_chat(const Service& service, const Chat& chat);

// Its tokens, even if its text goes beyond the context.
std::vector<TokenId> tokenize_chat(const Service& service, const Chat& chat);

}  // namespace quire::serving
