#include "media/urls/exchange.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <utility>

#include <sys/socket.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/version.h"
#include "media/faults.h"
#include "media/urls/address.h"
#include "media/urls/syntax.h"

namespace quire::media {
namespace {

constexpr size_t kMaxHeaderBytes = size_t{256} << 10;

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) throw Error("libcurl cannot be started");
  return handle;
}

}  // namespace

// A guard that libcurl does not take must not go unnoticed.
template <typename T>
void Exchange::set(CURLoption option, T value) {
  if (const CURLcode code = curl_easy_setopt(handle_.get(), option, value); code != CURLE_OK)
    throw Error("libcurl cannot be set up ({})", curl_easy_strerror(code));
}

Exchange::Exchange(const WebUrl& url, const FetchPolicy& policy,
                   std::chrono::steady_clock::time_point start)
    : policy_(policy), start_(start), host_(url.host()), handle_(new_handle(), curl_easy_cleanup) {
  set(CURLOPT_CURLU, url.handle());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_PROXY, "");  // A proxy would look the host up itself, where nothing checks it.
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // After a timeout, do not wait for a name server.
  set(CURLOPT_ACCEPT_ENCODING, "gzip");
  set(CURLOPT_USERAGENT, fmt::format("quire/{}", version()).c_str());
  set_certificates();
  set_callbacks();
  if (policy.resolve && !Address::parse(host_)) pin_addresses(url.port());
}

Exchange::Reply Exchange::run() {
  check_wanted();
  const auto spent = std::chrono::steady_clock::now() - start_;
  const auto left = policy_.timeout - std::chrono::floor<std::chrono::milliseconds>(spent);
  if (left.count() <= 0) fail(CURLE_OPERATION_TIMEDOUT);
  set(CURLOPT_TIMEOUT_MS, std::min<long>(left.count(), INT_MAX));
  const CURLcode code = curl_easy_perform(handle_.get());
  if (fault_) std::rethrow_exception(fault_);
  if (code != CURLE_OK && !is_body_unwanted_) fail(code);
  return std::move(reply_);
}

// They go under a fixed name, since libcurl might spell the host differently and look that up.
void Exchange::pin_addresses(const std::string& port) {
  std::string list;
  for (const std::string& address : policy_.resolve(host_)) {
    if (!Address::parse(address)) continue;
    const bool needs_brackets = address.find(':') != std::string::npos && address[0] != '[';
    list += (list.empty() ? "" : ",") + (needs_brackets ? '[' + address + ']' : address);
  }
  if (list.empty()) fail(CURLE_COULDNT_RESOLVE_HOST);
  route_.reset(curl_slist_append(nullptr, "::pinned.invalid:"));
  addresses_.reset(
      curl_slist_append(nullptr, fmt::format("pinned.invalid:{}:{}", port, list).c_str()));
  set(CURLOPT_CONNECT_TO, route_.get());
  set(CURLOPT_RESOLVE, addresses_.get());
}

// A libcurl that came with Quire looks where the system that built it keeps its certificates.
void Exchange::set_certificates() {
  if (const auto folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (const auto bundle = environment(name)) return set(CURLOPT_CAINFO, bundle->c_str());
  }
  const char* usual = nullptr;
  curl_easy_getinfo(handle_.get(), CURLINFO_CAINFO, &usual);
  if (usual == nullptr) return;
  for (const char* bundle :
       {usual, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code ignored;
    if (std::filesystem::exists(bundle, ignored)) return set(CURLOPT_CAINFO, bundle);
  }
}

// An exception cannot pass through libcurl, so it is kept until the transfer has unwound.
bool Exchange::guarded(const auto& action) {
  try {
    action();
  } catch (...) {
    fault_ = std::current_exception();
  }
  return !fault_;
}

template <void (Exchange::*kTake)(std::string_view)>
size_t Exchange::on_data(char* data, size_t /*one*/, size_t size, void* self) {
  auto& exchange = *static_cast<Exchange*>(self);
  const bool is_taken = exchange.guarded([&] { (exchange.*kTake)({data, size}); });
  return is_taken && !exchange.is_body_unwanted_ ? size : CURL_WRITEFUNC_ERROR;
}

int Exchange::on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& exchange = *static_cast<Exchange*>(self);
  return exchange.guarded([&] { exchange.check_wanted(); }) ? 0 : 1;
}

curl_socket_t Exchange::on_socket(void* self, curlsocktype, curl_sockaddr* peer) {
  auto& exchange = *static_cast<Exchange*>(self);
  const std::optional<Address> address = Address::of(peer->addr);
  if (!address || !(address->is_public() || exchange.policy_.private_addresses)) {
    exchange.has_refused_ = true;
    return CURL_SOCKET_BAD;
  }
  exchange.has_allowed_ = true;
  return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

void Exchange::set_callbacks() {
  set(CURLOPT_OPENSOCKETFUNCTION, &on_socket);
  set(CURLOPT_OPENSOCKETDATA, this);
  set(CURLOPT_HEADERFUNCTION, &on_data<&Exchange::take_header>);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_WRITEFUNCTION, &on_data<&Exchange::take_body>);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_XFERINFOFUNCTION, &on_tick);
  set(CURLOPT_XFERINFODATA, this);
  set(CURLOPT_NOPROGRESS, 0L);
}

void Exchange::check_wanted() const {
  if (policy_.is_cancelled && policy_.is_cancelled()) throw Error("its download was cancelled");
}

void Exchange::take_header(std::string_view line) {
  header_bytes_ += line.size();
  if (header_bytes_ > kMaxHeaderBytes) throw Error("{} sends too many headers", excerpt(host_));
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = lower_case(line.substr(0, colon));
    if (name == "location") reply_.location = trim(line.substr(colon + 1));
  }
  if (!trim(line).empty()) return;

  curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
  is_body_unwanted_ = reply_.status >= 300;
  curl_off_t length = -1;
  curl_easy_getinfo(handle_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  if (reply_.succeeded() && std::cmp_greater(length, policy_.max_bytes))
    throw too_large(policy_.max_bytes);
}

void Exchange::take_body(std::string_view bytes) {
  std::string& body = reply_.content;
  if (bytes.size() > policy_.max_bytes - body.size()) throw too_large(policy_.max_bytes);
  body += bytes;
}

// libcurl's detailed message is left out: it may quote what the other side sent.
void Exchange::fail(CURLcode code) const {
  const std::string host = excerpt(host_);
  if (has_refused_ && !has_allowed_) {
    throw Error(
        "{} has no public address, and others are refused unless the server has "
        "--allow-private-media-addresses",
        host);
  }
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      throw Error("its download takes longer than {:g} s",
                  static_cast<double>(policy_.timeout.count()) / 1000);
    case CURLE_COULDNT_RESOLVE_HOST:
      throw Error("the host {} cannot be found", host);
    case CURLE_COULDNT_CONNECT:
      throw Error("the host {} cannot be reached", host);
    case CURLE_PARTIAL_FILE:
      throw Error("the reply from {} is cut short", host);
    case CURLE_PEER_FAILED_VERIFICATION:
      throw Error("the certificate of {} is not trusted", host);
    default:
      throw Error("its download from {} failed ({})", host, curl_easy_strerror(code));
  }
}

}  // namespace quire::media
