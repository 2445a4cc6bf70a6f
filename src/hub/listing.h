#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace quire::hub {

struct ListedFile {
  uint64_t size;
  std::string git_hash;  // Of a large file, that of its Git LFS pointer.
  std::string lfs_hash;  // The SHA-256 of a large file. Empty for a file that Git itself holds.
  std::string xet_hash;  // Only passed on, for other users of the cache.

  bool is_large() const { return !lfs_hash.empty(); }
  // The hash of the content, and its name in the cache.
  const std::string& blob() const { return is_large() ? lfs_hash : git_hash; }
};

// The files of one commit. Every name stays inside a folder, and every blob is hexadecimal.
using Listing = std::map<std::string, ListedFile, std::less<>>;

bool is_commit_hash(std::string_view text);

// Adds a page of the Hub's answer to a "tree" query. Returns false if the Hub has masked the
// hashes, as it does for those who may not read a gated model. Throws an Error if the page is
// malformed.
[[nodiscard]] bool add_tree_page(std::string_view page, Listing& listing);

// The form in which huggingface_hub caches a listing. A damaged one reads as none.
std::string to_cached_form(const Listing& listing);
std::optional<Listing> from_cached_form(std::string_view text);

}  // namespace quire::hub
