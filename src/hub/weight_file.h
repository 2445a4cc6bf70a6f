#pragma once

// What the readers of all weight formats share.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace quire::hub {

// Opens a file of weights, after telling a dangling link or a folder from a missing file.
File open_weights(const std::filesystem::path& path);

std::string read_text(const File& file, uint64_t offset, uint64_t size);

// Says what a file is, if it is one that often stands in the place of weights.
std::optional<std::string_view> diagnose(const File& file);

// The start of a name from a binary file, fit for a message.
std::string printable(std::string_view name);

struct Region {
  uint64_t offset;
  uint64_t size;
};

// Reads a region of a file from front to back. Going past the end of either throws an Error.
class Cursor {
 public:
  Cursor(const File& file, Region region);
  Cursor(const File& file, uint64_t offset);  // Up to the end of the file.

  uint64_t position() const { return position_; }
  uint64_t remaining() const { return end_ - position_; }

  Region skip(uint64_t size);

  // The view lasts until the next read.
  std::string_view bytes(uint64_t size);

  // An unsigned, little-endian number of up to 8 bytes.
  uint64_t number(size_t size);

 private:
  const File& file_;
  uint64_t position_;
  uint64_t end_;
  uint64_t buffer_offset_ = 0;
  std::string buffer_;
};

}  // namespace quire::hub
