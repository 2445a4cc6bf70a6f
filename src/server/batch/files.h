#pragma once

// The two files of a batch. "-" is standard input or output. Every Error names the file.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/descriptor.h"

namespace quire::server::batch {

inline constexpr size_t kMaxLineBytes = size_t{32} << 20;

struct Line {
  int64_t number = 0;
  std::string text;  // Only its start, if it is too long.
  bool too_long = false;
  uint64_t file_bytes = 0;  // With its ending, and the blank lines before it.
};

// Gives the lines that are not blank, holding only one at a time. LF, CRLF and CR all end a line.
class Input {
 public:
  explicit Input(const std::string& path);

  int descriptor() const { return file_.get(); }

  // Unset for a pipe.
  std::optional<uint64_t> size() const { return size_; }

  std::optional<Line> next();

 private:
  bool refill();
  bool read_line(Line& line);

  std::string name_;
  http::Descriptor file_;
  std::optional<uint64_t> size_;
  std::string buffer_;
  std::string_view unread_;
  int64_t lines_ = 0;
  bool after_return_ = false;
};

class Output {
 public:
  // Leaves the file's contents as they are, so that a run which cannot start destroys nothing.
  Output(const std::string& path, const Input& input);

  void clear();

  // Nothing is buffered. If only a part fits a file, that part is taken back.
  void write(std::string_view line);

 private:
  void take_back(size_t bytes);

  std::string name_;
  http::Descriptor file_;
  bool replaces_ = false;
};

}  // namespace quire::server::batch
