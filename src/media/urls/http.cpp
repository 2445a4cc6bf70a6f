#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/strings.h"
#include "media/faults.h"
#include "media/urls/exchange.h"
#include "media/urls/schemes.h"
#include "media/urls/web_url.h"

namespace quire::media {
namespace {

void check_domain(const std::string& host, const std::vector<std::string>& domains) {
  const auto names_host = [&](const std::string& domain) {
    return lower_case(domain) == host || '[' + lower_case(domain) + ']' == host;
  };
  if (!domains.empty() && std::ranges::none_of(domains, names_host))
    throw Error("the host {} is not among --allowed-media-domains", excerpt(host));
}

bool is_redirect(long status) {
  return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

}  // namespace

std::string fetch_http(std::string_view url, const FetchPolicy& policy) {
  const auto start = std::chrono::steady_clock::now();
  WebUrl target(url);
  for (int redirects = 0;; ++redirects) {
    check_domain(target.host(), policy.domains);
    Exchange::Reply reply = Exchange(target, policy, start).run();
    if (reply.succeeded()) return std::move(reply.content);
    if (!is_redirect(reply.status) || reply.location.empty())
      throw Error("{} answers with status {}", excerpt(target.host()), reply.status);
    if (policy.max_redirects == 0)
      throw Error("it is redirected, which VLLM_MEDIA_URL_ALLOW_REDIRECTS forbids");
    if (redirects >= policy.max_redirects)
      throw Error("it is redirected more than {} times", policy.max_redirects);
    target.go_to(reply.location);
  }
}

}  // namespace quire::media
