#include "library/session.h"

#include <atomic>
#include <future>
#include <utility>

#include <unistd.h>

#include "base/log.h"
#include "cli/engine_flags.h"
#include "cli/flags/parser.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "server/conversation_input.h"
#include "serving/lora/registry.h"
#include "serving/media/prompt.h"

namespace quire::library {
namespace {

struct Settings {
  serving::Options serving{.queue = {0, 0}};
  server::Options server;
  cli::EngineFlags engine{serving};

  cli::FlagTable flags() {
    using cli::ignored;
    using cli::Shape;
    cli::FlagTable table{
        cli::request_flags(serving, server),
        {"Of a server",
         {{"--disable-log-stats", ignored(Shape::toggle)},
          {"--disable-log-requests", ignored(Shape::toggle)},
          {"--enable-log-requests", ignored(Shape::toggle)},
          {"--enable-sleep-mode", ignored(Shape::toggle)},
          {"--served-model-name", cli::list(server.model_names, "NAME"), "The name in metrics."}}}};
    engine.add_to(table);
    return table;
  }
};

struct Interrupted : std::exception {};

struct Conversation {
  explicit Conversation(std::string_view json)
      : body(server::read_body(std::string(json), input.fields())) {
    input.chat.tool_choice.mode = serving::ToolChoice::Mode::none;
    input.finish({.trust_request_templates = true});
  }

  server::ConversationInput input;
  std::shared_ptr<const Json> body;
};

}  // namespace

std::vector<FlagInfo> session_flags() {
  Settings settings;
  std::vector<FlagInfo> all;
  for (const cli::FlagGroup& group : settings.flags()) {
    for (const cli::Flag& flag : group.flags) {
      if (!flag.names.empty())
        all.push_back({std::string(flag.names), flag.value.shape, std::string(flag.help)});
    }
  }
  return all;
}

// The model loads on a thread of its own, which alone is confined to the cores that the flags name.
std::shared_ptr<Session> Session::open(const cli::Words& flags,
                                       const std::function<void()>& keep_going) {
  std::atomic<bool> is_cancelled = false;
  std::future<std::unique_ptr<Session>> loading = std::async(std::launch::async, [&] {
    return std::unique_ptr<Session>(new Session(flags, [&] {
      if (is_cancelled) throw Interrupted();
    }));
  });
  try {
    while (keep_going &&
           loading.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout)
      keep_going();
  } catch (...) {
    is_cancelled = true;
    throw;
  }
  // A forked child would wait for ever for threads that it does not have.
  return {loading.get().release(), [owner = getpid()](const Session* session) {
            if (getpid() == owner) delete session;
          }};
}

Session::Session(const cli::Words& flags, std::function<void()> interrupt) {
  Settings settings;
  const cli::Parsed parsed = cli::parse(settings.flags(), flags);
  if (!parsed.ignored.empty()) log::info("No effect in Quire: {}", cli::join(parsed.ignored, ", "));
  settings.engine.finish();
  hub::ModelReference& model = settings.serving.engine.model;
  model.interrupt = std::move(interrupt);
  has_reasoning_parser_ = !settings.serving.reasoning_parser.empty();
  service_.emplace(settings.serving);
  const cli::Words& names = settings.server.model_names;
  metrics_.emplace(names.empty() ? model.name : names.front(), service_->model());
  service_->observe([this](const serving::Activity& activity) { metrics_->record(activity); });
}

std::shared_ptr<const Adapter> Session::adapter(int64_t number,
                                                const serving::AdapterSource& source,
                                                bool reloads) {
  serving::lora::Registry& registry = service().adapters();
  const std::string key = fmt::format("{} {:?} {}", number, source.name, source.path);
  const std::scoped_lock lock(adapters_mutex_);  // Or two threads would each load their own.
  std::shared_ptr<const Adapter> known = reloads ? nullptr : registry.find(key);
  return known ? known : registry.add(key, source, true);
}

Session::Ticket Session::start(serving::Request request, std::optional<std::string> prompt,
                               serving::Service::Sink sink) {
  service().truncate(request);
  Ticket ticket{std::move(prompt), request.prompts.front()};
  ticket.generation.emplace(service().generate(std::move(request), std::move(sink)));
  return ticket;
}

Session::Ticket Session::generate(const Parameters& parameters, Input prompt,
                                  bool add_special_tokens, serving::Service::Sink sink,
                                  const serving::Attachments& attachments) {
  if (parameters.reasoning_budget)
    throw RequestError("thinking_token_budget", "thinking_token_budget is only for a chat.");
  serving::Request request = parameters.request;
  request.arrival = serving::Clock::now();
  auto* text = std::get_if<std::string>(&prompt);
  serving::MediaPrompt placed =
      text != nullptr
          ? serving::place_attachments(service(), request, *text, add_special_tokens, attachments,
                                       "prompts")
          : serving::place_attachments(service(), request, std::get<std::vector<TokenId>>(prompt),
                                       attachments, "prompts");
  request.prompts = {std::move(placed.tokens)};
  request.media = {std::move(placed.media)};
  return start(std::move(request), text != nullptr ? std::optional(std::move(*text)) : std::nullopt,
               std::move(sink));
}

Session::Ticket Session::chat(const Parameters& parameters, std::string_view conversation,
                              serving::Service::Sink sink) {
  serving::Request request = parameters.request;
  request.arrival = serving::Clock::now();
  Conversation read(conversation);
  read.input.chat.reasoning_budget = parameters.reasoning_budget;
  std::string prompt = serving::prepare_chat(service(), read.input.chat, request);
  request.parsing.reset();
  // Whoever asks for a structure, and names no parser, expects the whole text to have it.
  if (!has_reasoning_parser_ && !parameters.reasoning_budget) request.reasoning.reset();
  return start(std::move(request), std::move(prompt), std::move(sink));
}

std::string Session::render(std::string_view conversation) const {
  return serving::render_chat(service(), Conversation(conversation).input.chat);
}

Session::Ticket Session::pool(const PoolingParameters& parameters, const Input& input,
                              const std::optional<std::string>& second,
                              serving::Service::Sink sink) {
  serving::PoolingRequest request = parameters.request;
  request.arrival = serving::Clock::now();
  if (second) {
    const std::string_view query = std::get<std::string>(input);
    const std::string_view document = *second;
    request.prompts =
        serving::encode_pairs(service(), {&query, 1}, {&document, 1}, parameters.encoding);
  } else {
    const auto one = std::visit([](const auto& any) { return serving::PoolingInput(any); }, input);
    request.prompts = serving::encode_inputs(service(), {&one, 1}, parameters.encoding);
  }
  Ticket ticket{.tokens = request.prompts.front().tokens};
  ticket.generation.emplace(service().pool(std::move(request), std::move(sink)));
  return ticket;
}

}  // namespace quire::library
