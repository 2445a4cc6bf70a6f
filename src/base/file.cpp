#include "base/file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

namespace quire {
namespace {

[[noreturn]] void fail(const std::filesystem::path& path, int code) {
  throw Error("cannot read {}: {}", path.string(), std::generic_category().message(code));
}

int64_t written_at(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail(path_, errno);
  struct stat status{};
  if (::fstat(descriptor_, &status) == 0) size_ = status.st_size;
  written_at_ = written_at(status);
}

File::File(std::filesystem::path name, std::vector<std::byte> bytes)
    : path_(std::move(name)), descriptor_(-1), size_(bytes.size()), bytes_(std::move(bytes)) {}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_),
      written_at_(other.written_at_),
      bytes_(std::move(other.bytes_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool File::has_changed() const {
  struct stat status{};
  return descriptor_ >= 0 && ::fstat(descriptor_, &status) == 0 &&
         (std::cmp_not_equal(status.st_size, size_) || written_at(status) != written_at_);
}

void File::read(uint64_t offset, std::span<std::byte> out) const {
  if (descriptor_ < 0) {
    QUIRE_CHECK(offset <= size_ && out.size() <= size_ - offset);
    std::ranges::copy(std::span(bytes_).subspan(offset, out.size()), out.begin());
    return;
  }
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(path_, errno);
    if (count == 0) throw Error("{} is truncated: it ends before byte {}", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

std::string File::read_rest() {
  std::string text;
  std::array<char, 65536> block;
  while (const ssize_t count = ::read(descriptor_, block.data(), block.size())) {
    if (count > 0) {
      text.append(block.data(), count);
    } else if (errno != EINTR) {
      fail(path_, errno);
    }
  }
  return text;
}

}  // namespace quire
