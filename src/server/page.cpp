#include "server/page.h"

#include <array>
#include <string>

#include <openssl/evp.h>

#include "base/sha256.h"

namespace quire::server {
namespace {

// CMake makes string literals of the files in page/.
constexpr std::string_view kHtml =
#include "index.html.inc"
    ;
constexpr std::string_view kStyle =
#include "style.css.inc"
    ;
constexpr std::string_view kScript =
#include "api.js.inc"
#include "chat.js.inc"
#include "plots.js.inc"
#include "start.js.inc"
    ;

std::string hash_of(std::string_view text) {
  const Digest digest = Sha256().update(std::as_bytes(std::span(text))).finish();
  std::array<unsigned char, 2 * sizeof(Digest)> base64{};
  EVP_EncodeBlock(base64.data(), digest.data(), sizeof(Digest));
  return fmt::format("'sha256-{}'", reinterpret_cast<const char*>(base64.data()));
}

// One document works under any prefix of the path. Its policy lets nothing else run or load, and
// makes it an error to give the browser a string as HTML.
void show_page(const Context& /*context*/, const ExchangePtr& exchange) {
  static const std::string kPage =
      fmt::format(fmt::runtime(kHtml), fmt::arg("style", kStyle), fmt::arg("script", kScript));
  static const std::string kPolicy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'",
      hash_of(kScript), hash_of(kStyle));
  exchange->add_header("Content-Security-Policy", kPolicy);
  exchange->add_header("Cache-Control", "no-cache");
  exchange->respond({.body = kPage, .content_type = "text/html; charset=utf-8"});
}

}  // namespace

Route page_route() {
  return {"/", "GET, HEAD", Route::Kind::probe, show_page,
          "A page to chat with the model, and to watch the load"};
}

}  // namespace quire::server
