#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "hub/listing.h"

struct evp_md_ctx_st;

namespace quire::hub {

// A file open for writing, created with its folders if it is missing. Faults are thrown as
// std::filesystem::filesystem_error.
class WritableFile {
 public:
  explicit WritableFile(std::filesystem::path path);
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;
  ~WritableFile();

  const std::filesystem::path& path() const { return path_; }

  void write(uint64_t offset, std::string_view bytes);
  void sync();

  // Takes the lock that Python's filelock takes, until the file is closed. False if another has it.
  bool try_lock();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  int descriptor_;
};

// The bytes of a download so far, and their checksum.
//
// Bytes are written at their own offsets and the file never shrinks, so two writers do each other
// no harm on a file system that ignores locks.
class BlobWriter {
 public:
  // Goes on from whatever an earlier download left at `path`.
  BlobWriter(const std::filesystem::path& path, ListedFile expected);

  uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void rewind();

  // Moves the file to `destination` if its checksum is right. Otherwise deletes it.
  bool finish(const std::filesystem::path& destination);

 private:
  void digest(std::string_view bytes);

  WritableFile file_;
  ListedFile expected_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> checksum_;
  uint64_t size_ = 0;
};

}  // namespace quire::hub
