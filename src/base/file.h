#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace quire {

// A file open for reading, from any number of threads. Errors name the file and the cause.
class File {
 public:
  explicit File(std::filesystem::path path);
  // Bytes in memory that stand in for one. Only `read` gives them.
  File(std::filesystem::path name, std::vector<std::byte> bytes);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Whether it has been written to since it was opened. To replace or remove it is no change.
  bool has_changed() const;

  // Fills all of `out`.
  void read(uint64_t offset, std::span<std::byte> out) const;

  // Reads on to the end. Also works on pipes and on /proc, whose files have no size.
  std::string read_rest();

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
  int64_t written_at_ = 0;
  std::vector<std::byte> bytes_;
};

inline std::string read_file(const std::filesystem::path& path) { return File(path).read_rest(); }

}  // namespace quire
