#pragma once

#include <array>
#include <chrono>
#include <exception>
#include <memory>

#include <curl/curl.h>

#include "hub/http.h"

namespace quire::hub::http {

// Must come before any other call of libcurl, and may be repeated.
void start_libcurl();

// A libcurl handle that is set up for one request, which must outlive it.
class Transfer {
 public:
  explicit Transfer(const Request& request);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  CURL* handle() const { return handle_.get(); }

  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  // Takes libcurl's verdict, and throws if no whole reply arrived.
  Response finish(CURLcode code);

 private:
  using Clock = std::chrono::steady_clock;

  void add_header(const std::string& line);
  void set_message();
  void set_proxy();
  void set_certificates();
  void use_local_bundle();
  void set_callbacks();

  bool guarded(const auto& action);
  template <void (Transfer::*kTake)(std::string_view)>
  static size_t on_data(char* data, size_t one, size_t size, void* self);
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t);

  void check_patience() const;
  void take_header(std::string_view line);
  void take_body(std::string_view bytes);
  [[noreturn]] void fail(CURLcode code) const;

  const Request& request_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> message_{};
  Response response_;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr fault_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
};

}  // namespace quire::hub::http
