#include "hub/zip.h"

#include <algorithm>

#include "base/error.h"

namespace quire::hub {
namespace {

constexpr std::string_view kMemberHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kLocator64 = "PK\6\7";

constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kMaxCommentBytes = 0xffff;
constexpr uint64_t kMaxDirectoryBytes = 32 << 20;

void expect(Cursor& cursor, std::string_view signature) {
  const uint64_t position = cursor.position();
  if (cursor.bytes(signature.size()) != signature) {
    throw Error("its zip archive is damaged at byte {}", position);
  }
}

// The record that ends an archive. Only a comment may follow it.
uint64_t find_end(const File& file) {
  const uint64_t length = std::min(file.size(), kEndBytes + kMaxCommentBytes);
  const std::string tail = read_text(file, file.size() - length, length);
  const size_t found =
      length < kEndBytes ? std::string::npos : tail.rfind(kEnd, length - kEndBytes);
  if (found == std::string::npos) throw Error("it is truncated: its zip archive has no directory");
  return file.size() - length + found;
}

Region find_directory(const File& file) {
  const uint64_t end = find_end(file);
  Cursor locator(file, end - std::min(end, kLocatorBytes));
  if (locator.bytes(kLocator64.size()) != kLocator64) {
    Cursor record(file, end + 12);  // Past the numbers of disks and of members.
    const uint64_t size = record.number(4);
    return {record.number(4), size};
  }
  locator.skip(4);  // The disk.
  Cursor record(file, locator.number(8));
  expect(record, kEnd64);
  record.skip(36);  // Its length, versions, and the numbers of disks and of members.
  const uint64_t size = record.number(8);
  return {record.number(8), size};
}

// A value that is too large for its 32 bits has them all set, and comes again in an extra field.
void widen(Cursor extra, std::initializer_list<uint64_t*> values) {
  constexpr uint64_t kZip64Field = 1;
  constexpr uint64_t kTooLarge = 0xffffffff;
  while (extra.remaining() >= 4) {
    const uint64_t field = extra.number(2);
    const uint64_t size = extra.number(2);
    if (field == kZip64Field) {
      for (uint64_t* value : values) {
        if (*value == kTooLarge) *value = extra.number(8);
      }
      return;
    }
    extra.skip(size);
  }
}

}  // namespace

ZipArchive::ZipArchive(const File& file) : file_(file) {
  Cursor directory(file, find_directory(file));
  if (directory.remaining() > kMaxDirectoryBytes) {
    throw Error("its zip directory takes over {} bytes", kMaxDirectoryBytes);
  }
  while (directory.remaining() > 0) add_member(directory);
}

void ZipArchive::add_member(Cursor& directory) {
  expect(directory, kDirectoryEntry);
  directory.skip(4);  // Versions.
  const bool encrypted = (directory.number(2) & 1) != 0;
  const bool compressed = directory.number(2) != 0;
  directory.skip(8);  // Time and checksum.
  uint64_t stored_size = directory.number(4);
  uint64_t size = directory.number(4);
  const uint64_t name_length = directory.number(2);
  const uint64_t extra_length = directory.number(2);
  const uint64_t comment_length = directory.number(2);
  directory.skip(8);  // Disk and attributes.
  uint64_t header_offset = directory.number(4);
  const std::string name(directory.bytes(name_length));
  widen(Cursor(file_, directory.skip(extra_length)), {&size, &stored_size, &header_offset});
  directory.skip(comment_length);

  if (members_.empty()) first_name_ = name;
  const bool plain = !encrypted && !compressed && stored_size == size;
  if (!members_.emplace(name, Member{plain, size, header_offset}).second) {
    throw Error("its zip archive holds {} twice", printable(name));
  }
}

std::optional<Region> ZipArchive::find(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) return std::nullopt;
  const Member& member = found->second;
  if (!member.plain) {
    throw Error("{} in it is compressed or encrypted; save it again with torch.save",
                printable(name));
  }
  Cursor header(file_, member.header_offset);
  expect(header, kMemberHeader);
  header.skip(22);  // What the directory has said.
  const uint64_t name_length = header.number(2);
  const uint64_t extra_length = header.number(2);
  if (header.bytes(name_length) != name) {
    throw Error("{} is not where its zip directory says", printable(name));
  }
  header.skip(extra_length);
  return header.skip(member.size);
}

}  // namespace quire::hub
