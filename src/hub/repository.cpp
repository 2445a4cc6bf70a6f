#include "hub/repository.h"

#include <algorithm>
#include <thread>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "base/strings.h"
#include "hub/backoff.h"

namespace quire::hub {
namespace {

constexpr int kMaxPages = 1000;

bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

// The query string of the next page. The link's host is not used: a mirror passes on the Hub's own.
std::string next_page_query(std::string_view links) {
  const size_t end = links.rfind('>', links.find("rel=\"next\""));
  if (links.find("rel=\"next\"") == std::string_view::npos || end == std::string_view::npos)
    return "";
  const size_t start = links.find('?', links.rfind('<', end));
  return start < end ? std::string(links.substr(start, end - start)) : "";
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_name_part(name);
  return is_name_part(name.substr(0, slash)) && is_name_part(name.substr(slash + 1));
}

Repository::Repository(std::string name, Settings settings, std::function<void()> interrupt)
    : name_(std::move(name)), settings_(std::move(settings)), interrupt_(std::move(interrupt)) {}

void Repository::heed_interrupt() const {
  if (interrupt_) interrupt_();
}

std::string Repository::find_commit(const std::string& revision, Patience patience) const {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, name_,
                                      http::escape(revision));
  const std::string body = query(url, patience).body;
  const Json answer = Json::accept(body) ? parse_json(body) : Json();
  const auto commit = answer.find("sha");
  if (commit == answer.end() || !commit->is_string() ||
      !is_commit_hash(commit->get<std::string>())) {
    throw Error("the answer from {} names no commit; is it a Hugging Face Hub?",
                http::without_credentials(settings_.endpoint));
  }
  return commit->get<std::string>();
}

Listing Repository::list_files(const std::string& commit, Patience patience) const {
  const std::string url =
      fmt::format("{}/api/models/{}/tree/{}", settings_.endpoint, name_, commit);
  Listing listing;
  std::string page = "?recursive=true&expand=false";
  for (int pages = 0; !page.empty(); ++pages) {
    if (pages == kMaxPages) throw Error("the list of files does not end");
    const http::Response response = query(url + page, patience);
    if (!add_tree_page(response.body, listing)) throw gated();
    page = next_page_query(response.header("link"));
  }
  return listing;
}

http::Request Repository::file_request(const std::string& commit, const std::string& file) const {
  return {.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, commit,
                             http::escape(file, "/")),
          .bearer_token = settings_.token,
          .timeout = settings_.download_timeout};
}

void Repository::check(const http::Response& response) const {
  if (response.succeeded()) return;
  const std::string_view code = response.header("x-error-code");
  const std::string_view message = response.header("x-error-message");
  const std::string answer = fmt::format("the Hub answered with status {}{}{:.200}",
                                         response.status, message.empty() ? "" : ": ", message);
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    http::TransientError fault("{}", answer);
    if (const auto seconds = to_number<unsigned>(response.header("retry-after"))) {
      fault.retry_after = std::chrono::seconds(*seconds);
    }
    throw http::TransientError(fault);
  }
  if (code == "GatedRepo") throw gated();
  if (code == "RevisionNotFound") throw Error("it has no such revision");
  if (response.status == 401 && !settings_.token.empty() && code != "RepoNotFound") {
    throw Error("the Hub does not accept the token; check HF_TOKEN or --hf-token");
  }
  // To keep private models secret, the Hub answers 401 for one that does not exist.
  if (code == "RepoNotFound" || response.status == 401 ||
      (response.status == 404 && code.empty())) {
    throw Error("there is no such folder, and no such model at {}; a private one needs {}",
                http::without_credentials(settings_.endpoint),
                settings_.token.empty() ? "HF_TOKEN" : "a token that may read it");
  }
  throw Error("{}", answer);
}

http::Response Repository::query(const std::string& url, Patience patience) const {
  Backoff backoff(patience.attempts);
  const auto cancelled = [this] {
    heed_interrupt();
    return false;
  };
  while (true) {
    try {
      http::Response response = http::send({.url = url,
                                            .bearer_token = settings_.token,
                                            .timeout = patience.timeout,
                                            .cancelled = cancelled});
      check(response);
      return response;
    } catch (const http::TransientError& fault) {
      const auto delay = backoff.after(fault);
      if (!delay)
        throw Error("cannot reach {}: {}", http::without_credentials(settings_.endpoint),
                    fault.what());
      log::warning("Asking {} again: {}", http::without_credentials(settings_.endpoint),
                   fault.what());
      constexpr std::chrono::milliseconds kNap(50);
      for (auto left = *delay; left.count() > 0; left -= kNap) {
        heed_interrupt();
        std::this_thread::sleep_for(kNap);
      }
    }
  }
}

Error Repository::gated() const {
  return Error(
      "it is gated; accept its terms at {}/{}, {}", http::without_credentials(settings_.endpoint),
      name_,
      settings_.token.empty() ? "then set HF_TOKEN" : "with the account that owns the token");
}

}  // namespace quire::hub
