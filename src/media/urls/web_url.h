#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <curl/curl.h>

namespace quire::media {

// An http or https URL. libcurl is given this very parse, so it connects to the host that is seen.
class WebUrl {
 public:
  explicit WebUrl(std::string_view text) { go_to(text); }

  // Takes a relative reference too.
  void go_to(std::string_view text);

  std::string host() const;  // In lower case. An IPv6 address is in brackets.
  std::string port() const { return part(CURLUPART_PORT); }
  CURLU* handle() const { return handle_.get(); }

 private:
  std::string part(CURLUPart which) const;

  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
};

}  // namespace quire::media
