#include "cli/bench/serve/requests.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"
#include "cli/terminal.h"
#include "program/sampling.h"
#include "server/request_id.h"

namespace quire::cli::bench {
namespace {

std::string base_url(const ServerSettings& server) {
  if (server.base_url.empty()) {
    const bool bare_ipv6 = server.host.find(':') != std::string::npos && server.host[0] != '[';
    return fmt::format("http://{}:{}", bare_ipv6 ? '[' + server.host + ']' : server.host,
                       server.port);
  }
  std::string url = server.base_url.substr(0, server.base_url.find_last_not_of('/') + 1);
  // OpenAI's clients take a base with /v1, so people give one.
  if (url.ends_with("/v1") && (server.endpoint.empty() || server.endpoint.starts_with("/v1/")))
    url.resize(url.size() - 3);
  return url;
}

std::string endpoint(const ServerSettings& server) {
  if (server.endpoint.empty()) return server.chats() ? "/v1/chat/completions" : "/v1/completions";
  const std::string path = server.endpoint.substr(0, server.endpoint.find('?'));
  if (path.ends_with("/completions") && path.ends_with("chat/completions") != server.chats()) {
    throw UsageError("--endpoint {} needs --backend {}", path,
                     server.chats() ? "openai" : "openai-chat");
  }
  return server.endpoint.starts_with('/') ? server.endpoint : '/' + server.endpoint;
}

bool sets_header(const ServerSettings& server, std::string_view name) {
  return std::ranges::any_of(server.headers,
                             [&](const auto& header) { return lower_case(header.first) == name; });
}

Json prompt_fields(const Job& job, bool chats) {
  if (chats) {
    if (!job.text) throw UsageError("openai-chat needs a tokenizer: name one with --tokenizer");
    return {{"messages", Json::array({{{"role", "user"}, {"content", *job.text}}})},
            {"max_completion_tokens", job.output_tokens}};
  }
  return {{"prompt", job.text ? Json(*job.text) : Json(job.prompt)},
          {"max_tokens", job.output_tokens}};
}

Json shared_fields(const Settings& settings) {
  const auto& [server, dataset, traffic, body, report] = settings;
  Json fields{{"model", server.served_name.empty() ? server.model : server.served_name},
              {"stream", true},
              {"stream_options", {{"include_usage", true}}}};
  // As vLLM sends it. Else a model's own default would switch the penalty on.
  if (!server.chats()) fields["repetition_penalty"] = 1.0;
  if (body.ignore_eos || dataset.kind == DatasetKind::random) fields["ignore_eos"] = true;
  for (const auto& [name, value] : body.sampling) fields[name] = value;
  if (body.top_k) fields["top_k"] = *body.top_k;
  if (body.logprobs) {
    if (server.chats()) fields["logprobs"] = true;
    fields[server.chats() ? "top_logprobs" : "logprobs"] = *body.logprobs;
  }
  if (!body.extra.empty()) fields.update(parse_json(body.extra));
  return fields;
}

std::string make_body(Json fields, const Json& shared) {
  for (const auto& [name, value] : shared.items()) {
    if (value.is_null()) {
      fields.erase(name);
    } else {
      fields[name] = value;
    }
  }
  return dump_json(fields);
}

}  // namespace

ApiClient make_client(const ServerSettings& server) {
  ApiClient client{.url = base_url(server) + "/v1", .verify_server = !server.insecure};
  if (!sets_header(server, "authorization")) client.api_key = server.api_key;
  // libcurl's way to write a header with no value.
  for (const auto& [name, value] : server.headers)
    client.headers.push_back(value.empty() ? name + ';' : fmt::format("{}: {}", name, value));
  return client;
}

hub::http::Request make_request(const ServerSettings& server, const std::string& path) {
  const ApiClient client = make_client(server);
  return {.url = base_url(server) + path,
          .bearer_token = client.api_key,
          .headers = client.headers,
          .proxy_for_loopback = false,
          .verify_server = client.verify_server};
}

std::vector<hub::http::Request> make_requests(std::span<const Job> jobs, const Settings& settings) {
  const ServerSettings& server = settings.server;
  hub::http::Request blank = make_request(server, endpoint(server));
  if (!sets_header(server, "content-type"))
    blank.headers.emplace_back("Content-Type: application/json");
  const std::string id_prefix = without_controls(
      settings.body.id_prefix.value_or(fmt::format("bench-{:.8}-", server::random_id())), "");
  Json shared = shared_fields(settings);

  std::vector<hub::http::Request> requests(jobs.size(), blank);
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (!server.adapters.empty()) {
      const uint64_t turn =
          server.adapters_take_turns ? i : scramble(scramble(settings.dataset.seed) + i);
      shared["model"] = server.adapters[turn % server.adapters.size()];
    }
    requests[i].body = make_body(prompt_fields(jobs[i], server.chats()), shared);
    if (!sets_header(server, "x-request-id"))
      requests[i].headers.push_back(fmt::format("X-Request-Id: {}{}", id_prefix, i));
  }
  return requests;
}

}  // namespace quire::cli::bench
