#include "media/urls/web_url.h"

#include "base/error.h"
#include "base/strings.h"
#include "media/faults.h"

namespace quire::media {

void WebUrl::go_to(std::string_view text) {
  constexpr size_t kLongest = 1 << 16;
  if (text.size() > kLongest) throw Error("the URL is longer than {} bytes", kLongest);
  if (has_control(text)) throw Error("the URL has a control character");
  const CURLUcode code =
      curl_url_set(handle(), CURLUPART_URL, std::string(text).c_str(),
                   CURLU_NON_SUPPORT_SCHEME | CURLU_ALLOW_SPACE | CURLU_URLENCODE);
  if (code != CURLUE_OK) throw Error("the URL is malformed ({})", curl_url_strerror(code));
  const std::string scheme = lower_case(part(CURLUPART_SCHEME));
  if (scheme != "http" && scheme != "https")
    throw Error("it leads to a URL with the scheme {}, not http or https", excerpt(scheme));
}

std::string WebUrl::host() const { return lower_case(part(CURLUPART_HOST)); }

std::string WebUrl::part(CURLUPart which) const {
  char* text = nullptr;
  curl_url_get(handle(), which, &text, CURLU_DEFAULT_PORT);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text == nullptr ? "" : text;
}

}  // namespace quire::media
