#pragma once

#include <map>
#include <optional>
#include <string>

#include "hub/weight_file.h"

namespace quire::hub {

// The directory of a zip or zip64 archive, for reading its uncompressed members in place. Errors
// do not name the file.
class ZipArchive {
 public:
  explicit ZipArchive(const File& file);

  const std::string& first_name() const { return first_name_; }

  // Where a member's content lies, within the file.
  std::optional<Region> find(const std::string& name) const;

 private:
  struct Member {
    bool plain;  // Neither compressed nor encrypted.
    uint64_t size;
    uint64_t header_offset;
  };

  void add_member(Cursor& directory);

  const File& file_;
  std::string first_name_;
  std::map<std::string, Member> members_;
};

}  // namespace quire::hub
