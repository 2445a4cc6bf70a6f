#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "server/routes.h"

namespace quire::server::batch {

// A line that has been read, and whose result has not been written.
struct OpenLine {
  std::string custom_id;
  ExchangePtr exchange;
  uint64_t file_bytes;
  int choices;
};

// The open lines, between the thread that reads and the one that writes. It holds enough to keep
// the model busy and no more, so that memory does not grow with the file.
class Window {
 public:
  explicit Window(int choices) : max_choices_(choices) {}

  // For the reader. Waits for room.
  void add(int64_t number, OpenLine line);
  void close(std::exception_ptr fault);

  // For any thread.
  void mark_answered(int64_t number);

  // For the writer. Gives lines in the order of their answers, or none if the wait is over first.
  std::optional<OpenLine> take(std::chrono::steady_clock::time_point deadline);
  // Whether every line has been taken. Throws the fault that reading ended with, if so.
  bool drained() const;

 private:
  int max_choices_;

  mutable std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable news_;
  std::unordered_map<int64_t, OpenLine> open_;
  std::deque<int64_t> answered_;
  int choices_ = 0;
  uint64_t bytes_ = 0;
  bool closed_ = false;
  std::exception_ptr fault_;
};

}  // namespace quire::server::batch
