#include "hub/http.h"

#include <cctype>

#include "hub/transfer.h"

namespace quire::hub::http {

std::string_view Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

Response send(const Request& request) {
  Transfer transfer(request);
  return transfer.finish(curl_easy_perform(transfer.handle()));
}

std::string without_credentials(std::string_view url) {
  // The last "@" of all, since a careless password may hold any character.
  const size_t at = url.rfind('@');
  if (at == std::string_view::npos) return std::string(url);
  const size_t scheme_end = url.substr(0, at).find("://");
  const size_t start = scheme_end == std::string_view::npos ? 0 : scheme_end + 3;
  return fmt::format("{}***{}", url.substr(0, start), url.substr(at));
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || std::string_view("-._~").find(c) != std::string_view::npos ||
        kept.find(c) != std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("%{:02X}", byte);
    }
  }
  return escaped;
}

}  // namespace quire::hub::http
