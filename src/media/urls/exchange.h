#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include <curl/curl.h>

#include "media/fetch.h"
#include "media/urls/web_url.h"

namespace quire::media {

// One GET. Each address is checked as its socket is made, so no other look-up can come between.
class Exchange {
 public:
  struct Reply {
    long status = 0;
    std::string location;
    std::string content;  // Read only if the status is a success.

    bool succeeded() const { return status >= 200 && status < 300; }
  };

  // `start` is when the policy's timeout began.
  Exchange(const WebUrl& url, const FetchPolicy& policy,
           std::chrono::steady_clock::time_point start);
  Exchange(const Exchange&) = delete;

  Reply run();

 private:
  using List = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

  template <typename T>
  void set(CURLoption option, T value);
  void pin_addresses(const std::string& port);
  void set_certificates();
  void set_callbacks();

  template <void (Exchange::*kTake)(std::string_view)>
  static size_t on_data(char* data, size_t one, size_t size, void* self);
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t);
  static curl_socket_t on_socket(void* self, curlsocktype, curl_sockaddr* peer);
  bool guarded(const auto& action);

  void check_wanted() const;
  void take_header(std::string_view line);
  void take_body(std::string_view bytes);
  [[noreturn]] void fail(CURLcode code) const;

  const FetchPolicy& policy_;
  std::chrono::steady_clock::time_point start_;
  std::string host_;
  List route_{nullptr, curl_slist_free_all};
  List addresses_{nullptr, curl_slist_free_all};
  Reply reply_;
  size_t header_bytes_ = 0;
  bool has_refused_ = false;
  bool has_allowed_ = false;
  bool is_body_unwanted_ = false;
  std::exception_ptr fault_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
};

}  // namespace quire::media
