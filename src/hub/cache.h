#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/listing.h"

namespace quire::hub {

// One repository's part of the Hugging Face cache, which huggingface_hub shares:
//
//   models--OWNER--NAME/blobs/HASH               the content of a file
//                       snapshots/COMMIT/FILE    a link to a blob
//                       refs/REVISION            the commit of a branch or a tag
//                       trees/COMMIT.json        the files of a commit
//   .locks/models--OWNER--NAME/HASH.lock
//
// Each of these appears by a rename, so that a reader never sees half of one.
class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const ListedFile& file) const;
  std::filesystem::path partial_blob(const ListedFile& file) const;
  std::filesystem::path lock(const ListedFile& file) const;

  std::optional<std::string> find_commit(const std::string& revision) const;
  std::optional<Listing> find_listing(const std::string& commit) const;
  bool has_file(const std::string& commit, const std::string& name, const ListedFile& file) const;
  bool has_blob(const ListedFile& file) const;

  // These two only save later work, so they do nothing to a cache that cannot be written.
  void remember_commit(const std::string& revision, const std::string& commit) const;
  void remember_listing(const std::string& commit, const Listing& listing) const;

  // Puts a file, whose blob is present, into a snapshot.
  void link(const std::string& commit, const std::string& name, const ListedFile& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Whether `folder` is a snapshot in a cache, and lacks a file that the listing of its commit has.
bool lacks_listed_file(const std::filesystem::path& folder, const std::string& name);

}  // namespace quire::hub
