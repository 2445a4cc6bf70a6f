#include "server/otlp/delivery.h"

#include <array>
#include <memory>
#include <string_view>

#include <curl/curl.h>

#include "base/error.h"
#include "base/strings.h"
#include "base/version.h"

namespace quire::server::otlp {
namespace {

constexpr long kTimeoutSeconds = 10;

// A byte that says "not compressed", and the length, high byte first.
std::string grpc_prefix(size_t length) {
  std::string prefix(1, '\0');
  for (int shift = 24; shift >= 0; shift -= 8) prefix += static_cast<char>(length >> shift);
  return prefix;
}

// Each call has a connection of its own. Batches are seconds apart, and libcurl 7.88 cannot reuse
// a connection that speaks HTTP/2 without TLS.
class Call {
 public:
  explicit Call(const Collector& collector) : grpc_(collector.grpc) {
    if (!handle_) throw Error("cannot start libcurl");
    set(CURLOPT_URL, collector.url.c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_TIMEOUT, kTimeoutSeconds);
    set(CURLOPT_ERRORBUFFER, fault_.data());
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, +[](char*, size_t, size_t size, void*) { return size; });
    if (collector.authorities) set(CURLOPT_CAINFO, collector.authorities->c_str());
    if (collector.client_certificate) set(CURLOPT_SSLCERT, collector.client_certificate->c_str());
    if (collector.client_key) set(CURLOPT_SSLKEY, collector.client_key->c_str());
    if (grpc_) {
      set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE));
      set(CURLOPT_HTTPPROXYTUNNEL, 1L);
      add_header("TE: trailers");
    }
    add_header(grpc_ ? "Content-Type: application/grpc" : "Content-Type: application/x-protobuf");
    add_header(fmt::format("User-Agent: quire/{}", version()));
    add_header("Expect:");
    for (const std::string& line : collector.headers) add_header(line);
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  void post(std::string body) {
    if (grpc_) body.insert(0, grpc_prefix(body.size()));
    set(CURLOPT_POSTFIELDS, body.data());
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    const CURLcode code = curl_easy_perform(handle_.get());
    if (grpc_status_ == "0") return;  // Whatever became of the stream afterwards.
    if (!grpc_status_.empty())
      throw Error("gRPC status {:.10} {:.200}", grpc_status_, grpc_message_);
    if (code != CURLE_OK) {
      throw Error("{}", fault_[0] != '\0' ? fault_.data() : curl_easy_strerror(code));
    }
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 != 2) throw Error("HTTP status {}", status);
    if (grpc_) throw Error("the reply is not gRPC");
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  void add_header(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  // Trailers come this way too.
  static size_t on_header(char* data, size_t /*one*/, size_t size, void* self) {
    const auto read = [line = std::string_view(data, size)](std::string_view name,
                                                            std::string& to) {
      if (line.starts_with(name)) to = trim(line.substr(name.size()));
    };
    read("grpc-status:", static_cast<Call*>(self)->grpc_status_);
    read("grpc-message:", static_cast<Call*>(self)->grpc_message_);
    return size;
  }

  bool grpc_;
  std::string grpc_status_;
  std::string grpc_message_;
  std::array<char, CURL_ERROR_SIZE> fault_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

void deliver(const Collector& collector, std::string batch) {
  Call(collector).post(std::move(batch));
}

}  // namespace quire::server::otlp
