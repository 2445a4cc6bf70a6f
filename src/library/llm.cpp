#include <cmath>
#include <stdexcept>
#include <utility>

#include <nlohmann/json.hpp>
#include <quire/quire.h>

#include "library/mailbox.h"
#include "library/session.h"
#include "serving/text_codec.h"

namespace quire {
namespace {

using library::Session;
using Reason = serving::Ending::Reason;
using Sink = serving::Service::Sink;

template <typename Body>
auto with_standard_errors(const Body& body) {
  try {
    return body();
  } catch (const RequestError& fault) {
    throw std::invalid_argument(library::explain(fault));
  } catch (const cli::UsageError& fault) {
    throw std::invalid_argument(fault.what());
  } catch (const Json::type_error&) {
    throw std::invalid_argument("A text is not valid UTF-8.");
  }
}

library::Parameters read_parameters(const SamplingParams& params) {
  Json all = params.extra.empty() ? Json::object() : Json::parse(params.extra, nullptr, false);
  if (!all.is_object()) throw RequestError("extra", "extra must be a JSON object.");
  const auto set = [&](const char* name, const auto& value) {
    if (!value) return;
    if (!std::isfinite(*value)) throw RequestError(name, "{} must be finite.", name);
    all[name] = *value;
  };
  set("max_tokens", params.max_tokens);
  set("temperature", params.temperature);
  set("top_p", params.top_p);
  set("top_k", params.top_k);
  set("seed", params.seed);
  if (!params.stop.empty()) all["stop"] = params.stop;
  if (!params.json_schema.empty()) all["structured_outputs"]["json"] = params.json_schema;
  if (params.logprobs) all["logprobs"] = 0;
  library::Parameters parameters(all.dump());
  if (parameters.request.choices > 1 || parameters.request.prompt_logprobs)
    throw RequestError("extra", "A Completion has no place for n above 1, or for prompt_logprobs.");
  return parameters;
}

// Starts `count` requests, each with `start(index, sink)`, and waits for them.
std::vector<serving::Output> run(const Session& session, size_t count,
                                 const std::function<Session::Ticket(size_t, Sink)>& start,
                                 const OnText& on_text = {}) {
  const auto mailbox = std::make_shared<library::Mailbox>();
  std::vector<Session::Ticket> tickets;
  tickets.reserve(count);
  for (size_t i = 0; i < count; ++i)
    tickets.push_back(start(i, mailbox->sink(static_cast<int64_t>(i), on_text != nullptr)));
  std::vector<serving::Output> outputs(count);
  while (count > 0) {
    for (auto& [index, output] : mailbox->take(std::chrono::hours(1))) {
      if (on_text && !output.text.empty() && !on_text(output.text) && !output.ending)
        output.ending = {Reason::aborted};
      if (output.ending) {
        if (output.ending->reason == Reason::stuck)
          throw RequestError("", "{}", output.ending->fault);
        if (output.ending->reason == Reason::failed)
          throw Error("The engine has failed: {}", session.service().failure().value_or(""));
        --count;
      }
      outputs[index].append(std::move(output));
    }
  }
  return outputs;
}

Completion completion_of(serving::Output output, const library::Parameters& parameters) {
  Completion completion{.text = std::move(output.text),
                        .finish_reason = std::string(name_of(output.ending->reason))};
  for (const serving::ScoredToken& scored : output.tokens) {
    completion.token_ids.push_back(raw(scored.token));
    if (parameters.request.logprobs) completion.logprobs.push_back(scored.logprob);
  }
  return completion;
}

}  // namespace

struct LLM::Parts {
  std::shared_ptr<Session> session;
};

LLM::LLM(const std::string& model, const std::vector<std::string>& flags) {
  cli::Words words{"--model=" + model};
  words.insert(words.end(), flags.begin(), flags.end());
  parts_ =
      std::make_unique<Parts>(Parts{with_standard_errors([&] { return Session::open(words); })});
}

LLM::LLM(LLM&& other) noexcept = default;
LLM& LLM::operator=(LLM&& other) noexcept = default;
LLM::~LLM() = default;

Completion LLM::generate(const std::string& prompt, const SamplingParams& params,
                         const OnText& on_text) {
  return with_standard_errors([&] {
    Session& session = *parts_->session;
    const library::Parameters parameters = read_parameters(params);
    const auto start = [&](size_t, Sink sink) {
      return session.generate(parameters, prompt, true, std::move(sink));
    };
    return completion_of(std::move(run(session, 1, start, on_text).front()), parameters);
  });
}

Completion LLM::chat(const std::vector<Message>& messages, const SamplingParams& params,
                     const OnText& on_text) {
  return with_standard_errors([&] {
    Session& session = *parts_->session;
    const library::Parameters parameters = read_parameters(params);
    Json conversation{{"messages", Json::array()}};
    for (const auto& [role, content] : messages)
      conversation["messages"].push_back({{"role", role}, {"content", content}});
    const auto start = [&](size_t, Sink sink) {
      return session.chat(parameters, conversation.dump(), std::move(sink));
    };
    return completion_of(std::move(run(session, 1, start, on_text).front()), parameters);
  });
}

std::vector<Completion> LLM::generate_all(const std::vector<std::string>& prompts,
                                          const SamplingParams& params) {
  return with_standard_errors([&] {
    Session& session = *parts_->session;
    const library::Parameters parameters = read_parameters(params);
    const auto start = [&](size_t i, Sink sink) {
      return session.generate(parameters, prompts[i], true, std::move(sink));
    };
    std::vector<Completion> completions;
    for (serving::Output& output : run(session, prompts.size(), start))
      completions.push_back(completion_of(std::move(output), parameters));
    return completions;
  });
}

std::vector<std::vector<float>> LLM::embed(const std::vector<std::string>& texts) {
  return with_standard_errors([&] {
    Session& session = *parts_->session;
    if (session.service().pooling().classifies)
      throw RequestError("", "This model is a classifier, and gives no embeddings.");
    const library::PoolingParameters parameters("{}");
    const auto start = [&](size_t i, Sink sink) {
      return session.pool(parameters, texts[i], {}, std::move(sink));
    };
    std::vector<std::vector<float>> vectors;
    for (serving::Output& output : run(session, texts.size(), start)) {
      serving::check_finite(output.vectors, session.service().model().dtype);
      vectors.push_back(std::move(output.vectors));
    }
    return vectors;
  });
}

std::vector<int32_t> LLM::tokenize(std::string_view text) const {
  return with_standard_errors([&] {
    std::vector<int32_t> ids;
    for (const TokenId token : parts_->session->service().codec().encode(text, true, ""))
      ids.push_back(raw(token));
    return ids;
  });
}

}  // namespace quire
