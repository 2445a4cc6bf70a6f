#include "cli/api_client.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"
#include "cli/event_reader.h"
#include "hub/http.h"

namespace quire::cli {
namespace {

namespace http = hub::http;

// The value at a JSON pointer, or null.
Json find(const Json& document, const char* pointer) {
  const Json::json_pointer path(pointer);
  return document.contains(path) ? document.at(path) : Json();
}

std::string_view advice(int status, std::string_view base) {
  if (status == 401) return " (give the key with --api-key or OPENAI_API_KEY)";
  return status == 404 && !base.ends_with("/v1") ? " (--url usually ends in /v1)" : "";
}

http::Response call(const ApiClient& client, std::string_view route, http::Request request) {
  const std::string base = client.url.substr(0, client.url.find_last_not_of('/') + 1);
  request.url = base + std::string(route);
  const std::string shown = http::without_credentials(request.url);
  request.bearer_token = client.api_key;
  request.headers.insert(request.headers.end(), client.headers.begin(), client.headers.end());
  request.proxy_for_loopback = false;
  request.verify_server = client.verify_server;
  http::Response response;
  try {
    response = http::send(request);
  } catch (const http::TransientError& fault) {
    throw Error("no reply from {}: {}", shown, fault.what());
  }
  if (response.succeeded()) return response;
  throw Error("{} answered with status {}: {}{}", shown, response.status,
              error_message(response.body), advice(response.status, base));
}

class ReplyReader {
 public:
  ReplyReader(const char* text_pointer, const ApiClient::Listener& listener)
      : text_pointer_(text_pointer), listener_(listener) {}

  void feed(std::string_view bytes) {
    events_.feed(bytes, [this](std::string_view data) { read_event(data); });
  }

  int finish() {
    feed("\n");
    if (!done_) throw Error("the reply ended before it was complete");
    return tokens_;
  }

 private:
  void read_event(std::string_view data) {
    if (data == "[DONE]") {
      done_ = true;
      return;
    }
    if (!Json::accept(data))
      throw Error("the server sent an event that is not JSON: {:.100}", data);
    const Json event = parse_json(data);
    if (!find(event, "/error").is_null()) throw Error("the server failed: {}", error_message(data));
    if (const Json text = find(event, text_pointer_); text.is_string())
      listener_.on_text(text.get<std::string>());
    if (const Json count = find(event, "/usage/completion_tokens"); count.is_number_integer()) {
      tokens_ = count.get<int>();
    }
  }

  const char* text_pointer_;
  const ApiClient::Listener& listener_;
  EventReader events_;
  int tokens_ = 0;
  bool done_ = false;
};

int stream(const ApiClient& client, std::string_view route, Json body, const char* text_pointer,
           const ApiClient::Listener& listener) {
  body["model"] = client.model;
  body["stream"] = true;
  if (client.max_tokens) body["max_tokens"] = *client.max_tokens;
  if (client.counts_tokens) body["stream_options"]["include_usage"] = true;
  ReplyReader reader(text_pointer, listener);
  call(client, route,
       {.headers = {"Content-Type: application/json"},
        .body = dump_json(body),
        .receive = [&](const http::Response&, std::string_view bytes) { reader.feed(bytes); },
        .cancelled = listener.cancelled});
  return reader.finish();
}

}  // namespace

std::string error_message(std::string_view body) {
  const Json document = Json::accept(body) ? parse_json(body) : Json();
  for (const char* pointer : {"/error/message", "/message", "/error", "/detail"}) {
    if (const Json message = find(document, pointer); message.is_string())
      return message.get<std::string>();
  }
  return std::string(trim(body.substr(0, 200)));
}

std::optional<ModelCard> ApiClient::first_card() const {
  const std::string body = call(*this, "/models", {.timeout = std::chrono::seconds(30)}).body;
  const Json list = Json::accept(body) ? parse_json(body) : Json();
  const Json name = find(list, "/data/0/id");
  if (!name.is_string()) return std::nullopt;
  const Json root = find(list, "/data/0/root");
  return ModelCard{name.get<std::string>(), (root.is_string() ? root : name).get<std::string>()};
}

std::string ApiClient::first_model() const {
  if (const auto card = first_card()) return card->name;
  throw Error("{} lists no model; name one with --model-name", http::without_credentials(url));
}

int ApiClient::chat(const std::vector<Message>& messages, const Listener& listener) const {
  Json body;
  for (const auto& [role, content] : messages) {
    body["messages"].push_back({{"role", role}, {"content", content}});
  }
  return stream(*this, "/chat/completions", std::move(body), "/choices/0/delta/content", listener);
}

int ApiClient::complete(const std::string& prompt, const Listener& listener) const {
  return stream(*this, "/completions", {{"prompt", prompt}}, "/choices/0/text", listener);
}

}  // namespace quire::cli
