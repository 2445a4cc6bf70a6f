#include "media/fetch.h"

#include "base/error.h"
#include "base/strings.h"
#include "media/urls/schemes.h"

namespace quire::media {
namespace {

bool has_scheme(std::string_view url, std::string_view scheme) {
  return lower_case(url.substr(0, scheme.size())) == scheme;
}

}  // namespace

std::string fetch(std::string_view url, const FetchPolicy& policy) {
  url = trim(url);
  if (has_scheme(url, "data:")) return fetch_data(url.substr(5), policy);
  if (has_scheme(url, "file:")) return fetch_file(url.substr(5), policy);
  if (has_scheme(url, "http:") || has_scheme(url, "https:")) return fetch_http(url, policy);
  throw Error("the URL must start with data:, file:, http: or https:");
}

}  // namespace quire::media
