#include "hub/blob_writer.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/sha256.h"

namespace quire::hub {

namespace fs = std::filesystem;

WritableFile::WritableFile(fs::path path) : path_(std::move(path)) {
  fs::create_directories(path_.parent_path());
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
}

WritableFile::~WritableFile() { ::close(descriptor_); }

void WritableFile::write(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    offset += count;
    bytes.remove_prefix(count);
  }
}

void WritableFile::sync() {
  if (::fdatasync(descriptor_) != 0 && errno != EINVAL) fail();
}

// Any other fault means that the file system has no locks, and then nobody holds one.
bool WritableFile::try_lock() {
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void WritableFile::fail() const {
  throw fs::filesystem_error("write", path_, std::error_code(errno, std::generic_category()));
}

BlobWriter::BlobWriter(const fs::path& path, ListedFile expected)
    : file_(path), expected_(std::move(expected)), checksum_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  rewind();
  const File earlier(path);
  const uint64_t kept = std::min(earlier.size(), expected_.size);
  if (earlier.size() > kept) fs::resize_file(path, kept);
  std::string block;
  while (size_ < kept) {
    block.resize(std::min<uint64_t>(kept - size_, 1 << 20));
    earlier.read(size_, std::as_writable_bytes(std::span(block)));
    digest(block);
    size_ += block.size();
  }
}

void BlobWriter::append(std::string_view bytes) {
  if (bytes.size() > expected_.size - size_) {
    throw Error("the Hub sent more than the {} bytes that it listed", expected_.size);
  }
  file_.write(size_, bytes);
  digest(bytes);
  size_ += bytes.size();
}

void BlobWriter::rewind() {
  size_ = 0;
  const EVP_MD* method = expected_.is_large() ? EVP_sha256() : EVP_sha1();
  if (EVP_DigestInit_ex(checksum_.get(), method, nullptr) != 1) {
    throw Error("OpenSSL cannot compute the checksum");
  }
  if (!expected_.is_large())
    digest(fmt::format("blob {}{}", expected_.size, '\0'));  // As Git does.
}

bool BlobWriter::finish(const fs::path& destination) {
  std::array<uint8_t, EVP_MAX_MD_SIZE> hash{};
  unsigned length = 0;
  EVP_DigestFinal_ex(checksum_.get(), hash.data(), &length);
  if (to_hex(std::span(hash).first(length)) != expected_.blob()) {
    fs::remove(file_.path());
    return false;
  }
  file_.sync();  // Or a power cut could leave the right name on the wrong bytes.
  std::error_code fault;
  fs::rename(file_.path(), destination, fault);
  if (fault && !fs::exists(destination)) throw fs::filesystem_error("rename", destination, fault);
  return true;
}

void BlobWriter::digest(std::string_view bytes) {
  EVP_DigestUpdate(checksum_.get(), bytes.data(), bytes.size());
}

}  // namespace quire::hub
