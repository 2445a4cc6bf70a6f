#include "server/batch/files.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"

namespace quire::server::batch {
namespace {

constexpr std::string_view kStandardStream = "-";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr size_t kBufferBytes = size_t{64} << 10;

Error failure(std::string_view action, const std::string& name, int code = errno) {
  return Error("cannot {} {}: {}", action, name, std::generic_category().message(code));
}

std::string name_of(const std::string& path, std::string_view role) {
  return path == kStandardStream ? fmt::format("standard {}", role)
                                 : fmt::format("the {} file '{}'", role, path);
}

http::Descriptor open_file(const std::string& path, const std::string& name, int flags,
                           int stream) {
  http::Descriptor file(path == kStandardStream ? ::dup(stream)
                                                : ::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (file.get() < 0) throw failure("open", name);
  return file;
}

struct stat status_of(int descriptor) {
  struct stat status{};
  QUIRE_CHECK(::fstat(descriptor, &status) == 0);
  return status;
}

// One message serves better than an error result for every line of such a file.
void check_encoding(std::string_view start, const std::string& name) {
  if (start.starts_with("\x1f\x8b")) throw Error("{} is compressed: pipe it through gunzip", name);
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
      start.substr(0, 2).find('\0') != std::string_view::npos) {
    throw Error("{} is UTF-16 or UTF-32: save it as UTF-8", name);
  }
}

}  // namespace

Input::Input(const std::string& path)
    : name_(name_of(path, "input")), file_(open_file(path, name_, O_RDONLY, STDIN_FILENO)) {
  const struct stat status = status_of(file_.get());
  if (S_ISDIR(status.st_mode)) throw failure("read", name_, EISDIR);
  if (!S_ISREG(status.st_mode)) return;
  size_ = status.st_size;
  refill();
}

std::optional<Line> Input::next() {
  for (Line line; read_line(line); line.text.clear()) {
    // Files that were joined have a mark at each seam.
    if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
    if (line.too_long || line.text.find_first_not_of(" \t") != std::string::npos) return line;
  }
  return std::nullopt;
}

bool Input::refill() {
  const bool first = buffer_.empty();
  buffer_.resize(kBufferBytes);
  ssize_t count = 0;
  while ((count = ::read(file_.get(), buffer_.data(), buffer_.size())) < 0) {
    if (errno != EINTR) throw failure("read", name_);
  }
  unread_ = std::string_view(buffer_).substr(0, count);
  if (first) check_encoding(unread_, name_);
  return count > 0;
}

bool Input::read_line(Line& line) {
  line.number = ++lines_;
  while (!unread_.empty() || refill()) {
    const size_t start = std::exchange(after_return_, false) && unread_.front() == '\n' ? 1 : 0;
    const size_t end = std::min(unread_.find_first_of("\r\n", start), unread_.size());
    const bool ends = end < unread_.size();
    line.too_long |= line.text.size() + end - start > kMaxLineBytes;
    if (!line.too_long) line.text += unread_.substr(start, end - start);
    after_return_ = ends && unread_[end] == '\r';
    const size_t taken = ends ? end + 1 : end;
    line.file_bytes += taken;
    unread_.remove_prefix(taken);
    if (ends) return true;
  }
  return line.too_long || !line.text.empty();
}

Output::Output(const std::string& path, const Input& input)
    : name_(name_of(path, "output")),
      file_(open_file(path, name_, O_WRONLY | O_CREAT, STDOUT_FILENO)) {
  const struct stat own = status_of(file_.get());
  if (!S_ISREG(own.st_mode)) return;
  const struct stat other = status_of(input.descriptor());
  if (own.st_dev == other.st_dev && own.st_ino == other.st_ino)
    throw Error("{} is also the input, which the results would destroy", name_);
  replaces_ = path != kStandardStream;
}

void Output::clear() {
  if (replaces_ && ::ftruncate(file_.get(), 0) != 0) throw failure("write", name_);
}

void Output::write(std::string_view line) {
  for (size_t written = 0; written < line.size();) {
    const ssize_t count = ::write(file_.get(), line.data() + written, line.size() - written);
    if (count >= 0) {
      written += count;
    } else if (const int code = errno; code != EINTR) {
      take_back(written);
      throw failure("write", name_, code);
    }
  }
}

void Output::take_back(size_t bytes) {
  if (bytes == 0) return;
  const off_t end = ::lseek(file_.get(), -static_cast<off_t>(bytes), SEEK_CUR);
  if (end < 0 || ::ftruncate(file_.get(), end) != 0)
    log::warning("The last line of {} is incomplete", name_);
}

}  // namespace quire::server::batch
