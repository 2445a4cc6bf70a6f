#pragma once

#include <cstdint>
#include <cstdio>
#include <string_view>

namespace quire::media {

// Bytes in memory, for a library that wants to read and seek.
class Cursor {
 public:
  explicit Cursor(std::string_view file) : file_(file) {}

  int64_t size() const { return static_cast<int64_t>(file_.size()); }
  int64_t position() const { return position_; }

  int64_t read(void* out, int64_t count) {
    if (count <= 0 || position_ >= size()) return 0;
    const auto done = static_cast<int64_t>(file_.copy(static_cast<char*>(out), count, position_));
    position_ += done;
    return done;
  }

  // As lseek.
  int64_t seek(int64_t offset, int whence) {
    const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : size();
    if (offset < -base || offset > INT64_MAX - base) return -1;
    return position_ = base + offset;
  }

 private:
  std::string_view file_;
  int64_t position_ = 0;
};

}  // namespace quire::media
