#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace quire::hub {

// As "269.1 MB".
std::string describe_bytes(double bytes);

// Shows how far a job has come: as a bar on a terminal, and otherwise as a log line now and then.
class Progress {
 public:
  struct Style {
    std::string_view verb;          // Opens a log line.
    std::string (*amount)(double);  // With its unit.
    bool allows_bar = true;
  };

  Progress(uint64_t done, uint64_t total, Style style);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(uint64_t done) const;

  Style style_;
  uint64_t resumed_;
  uint64_t total_;
  bool draws_bar_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_line_ = start_;
};

}  // namespace quire::hub
