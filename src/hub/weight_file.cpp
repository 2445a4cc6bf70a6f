#include "hub/weight_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace quire::hub {

namespace fs = std::filesystem;

File open_weights(const fs::path& path) {
  std::error_code ignored;
  const fs::file_type type = fs::status(path, ignored).type();
  if (type == fs::file_type::not_found) {
    if (!fs::is_symlink(path, ignored)) throw Error("{} is missing", path.string());
    throw Error("{} is a link to {}, which is missing", path.string(),
                fs::read_symlink(path, ignored).string());
  }
  // With no type, the path could not be examined, and opening it tells why.
  if (type != fs::file_type::regular && type != fs::file_type::none) {
    throw Error("{} is not a regular file", path.string());
  }
  return File(path);
}

std::string read_text(const File& file, uint64_t offset, uint64_t size) {
  std::string text(size, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::optional<std::string_view> diagnose(const File& file) {
  const std::string start = read_text(file, 0, std::min<uint64_t>(file.size(), 32));
  if (start.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; run `git lfs pull` in its folder";
  }
  if (start.starts_with("GGUF")) return "it is in GGUF format";
  if (start.starts_with("PK\x03\x04")) return "it is a zip archive, such as PyTorch writes";
  if (start.find("{\"") == 8) return "it is in safetensors format";
  if (start.starts_with('<')) return "it is a web page; download it again";
  return std::nullopt;
}

std::string printable(std::string_view name) {
  std::string shown(name.substr(0, 200));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

Cursor::Cursor(const File& file, Region region) : file_(file), position_(0), end_(file.size()) {
  skip(region.offset);
  skip(region.size);
  position_ = region.offset;
  end_ = region.offset + region.size;
}

Cursor::Cursor(const File& file, uint64_t offset) : file_(file), position_(0), end_(file.size()) {
  skip(offset);
}

Region Cursor::skip(uint64_t size) {
  if (size > remaining()) {
    throw Error("it is truncated or damaged: {} bytes should follow byte {}, but {} do", size,
                position_, remaining());
  }
  position_ += size;
  return {position_ - size, size};
}

std::string_view Cursor::bytes(uint64_t size) {
  constexpr uint64_t kReadAhead = 4096;
  const uint64_t start = skip(size).offset;
  if (position_ > buffer_offset_ + buffer_.size()) {
    buffer_ = read_text(file_, start, size + std::min(kReadAhead, remaining()));
    buffer_offset_ = start;
  }
  return std::string_view(buffer_).substr(start - buffer_offset_, size);
}

uint64_t Cursor::number(size_t size) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t value = 0;
  QUIRE_CHECK(size <= sizeof value);
  std::memcpy(&value, bytes(size).data(), size);
  return value;
}

}  // namespace quire::hub
