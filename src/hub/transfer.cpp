#include "hub/transfer.h"

#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/strings.h"
#include "base/version.h"

namespace quire::hub::http {
namespace {

constexpr size_t kMaxBodyBytes = size_t{64} << 20;  // Of a body that is kept in memory.

CURL* new_handle() {
  start_libcurl();
  CURL* handle = curl_easy_init();
  if (handle == nullptr) throw Error("cannot start libcurl");
  return handle;
}

}  // namespace

void start_libcurl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw Error("cannot start libcurl");
}

Transfer::Transfer(const Request& request)
    : request_(request), handle_(new_handle(), curl_easy_cleanup) {
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // After a timeout, do not wait for a name server.
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_BUFFERSIZE, 512L << 10);
  set(CURLOPT_ERRORBUFFER, message_.data());
  set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.timeout.count()));
  set_message();
  set_proxy();
  set_certificates();
  set_callbacks();
}

Response Transfer::finish(CURLcode code) {
  if (fault_) std::rethrow_exception(fault_);
  if (code != CURLE_OK) fail(code);
  return std::move(response_);
}

void Transfer::add_header(const std::string& line) {
  headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
}

void Transfer::set_message() {
  set(CURLOPT_USERAGENT, fmt::format("quire/{}", version()).c_str());
  for (const std::string& line : request_.headers) add_header(line);
  if (const std::string& token = request_.bearer_token; !token.empty()) {
    if (has_control(token)) {
      throw Error("the token or key holds a line break or another control character");
    }
    add_header("Authorization: Bearer " + token);  // libcurl keeps it to the first origin.
  }
  if (request_.body) {
    add_header("Expect:");
    set(CURLOPT_POSTFIELDS, request_.body->data());
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body->size()));
  }
  set(CURLOPT_HTTPHEADER, headers_.get());
}

// libcurl reads the proxy variables itself, except for HTTP_PROXY in capitals.
void Transfer::set_proxy() {
  const auto proxy = environment("HTTP_PROXY");
  if (proxy && !environment("http_proxy") && request_.url.starts_with("http://")) {
    set(CURLOPT_PROXY, proxy->c_str());
  }
  const std::string direct = environment("no_proxy").value_or(environment("NO_PROXY").value_or(""));
  if (!request_.proxy_for_loopback && direct != "*") {
    set(CURLOPT_NOPROXY, ("localhost,127.0.0.1,::1," + direct).c_str());
  }
}

// A libcurl that came with Quire looks where the system that built it keeps its certificates.
void Transfer::use_local_bundle() {
  const char* usual = nullptr;
  curl_easy_getinfo(handle(), CURLINFO_CAINFO, &usual);
  std::error_code ignored;
  if (usual == nullptr || std::filesystem::exists(usual, ignored)) return;
  for (const char* other :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::filesystem::exists(other, ignored)) return set(CURLOPT_CAINFO, other);
  }
}

void Transfer::set_certificates() {
  if (!request_.verify_server) {
    set(CURLOPT_SSL_VERIFYPEER, 0L);
    set(CURLOPT_SSL_VERIFYHOST, 0L);
  }
  use_local_bundle();
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (const auto bundle = environment(name)) {
      set(CURLOPT_CAINFO, bundle->c_str());
      break;
    }
  }
  if (const auto folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
}

// An exception cannot pass through libcurl, so it is kept until the transfer has unwound.
bool Transfer::guarded(const auto& action) {
  try {
    action();
  } catch (...) {
    fault_ = std::current_exception();
  }
  return !fault_;
}

template <void (Transfer::*kTake)(std::string_view)>
size_t Transfer::on_data(char* data, size_t /*one*/, size_t size, void* self) {
  auto& transfer = *static_cast<Transfer*>(self);
  const bool taken = transfer.guarded([&] { (transfer.*kTake)({data, size}); });
  transfer.last_heard_ = Clock::now();
  return taken ? size : CURL_WRITEFUNC_ERROR;
}

int Transfer::on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(self);
  return transfer.fault_ || !transfer.guarded([&] { transfer.check_patience(); }) ? 1 : 0;
}

void Transfer::set_callbacks() {
  set(CURLOPT_HEADERFUNCTION, &on_data<&Transfer::take_header>);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_WRITEFUNCTION, &on_data<&Transfer::take_body>);
  set(CURLOPT_WRITEDATA, this);
  if (!request_.cancelled && request_.timeout.count() == 0) return;
  set(CURLOPT_XFERINFOFUNCTION, &on_tick);
  set(CURLOPT_XFERINFODATA, this);
  set(CURLOPT_NOPROGRESS, 0L);
}

void Transfer::check_patience() const {
  if (request_.cancelled && request_.cancelled()) throw Error("cancelled");
  if (request_.timeout.count() > 0 && Clock::now() - last_heard_ > request_.timeout) {
    throw TransientError("no answer for {} s", request_.timeout.count());
  }
}

void Transfer::take_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {  // Each hop of a redirect starts afresh.
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_ = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    response_.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
}

void Transfer::take_body(std::string_view bytes) {
  if (request_.receive && response_.succeeded()) {
    request_.receive(response_, bytes);
  } else if (response_.body.size() + bytes.size() <= kMaxBodyBytes) {
    response_.body += bytes;
  } else {
    throw Error("the reply is longer than {} MiB", kMaxBodyBytes >> 20);
  }
}

void Transfer::fail(CURLcode code) const {
  const std::string_view cause = message_[0] != '\0' ? message_.data() : curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw Error("{} (SSL_CERT_FILE names the certificates to trust)", cause);
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      throw Error("{}", cause);
    default:
      throw TransientError("{}", cause);
  }
}

}  // namespace quire::hub::http
