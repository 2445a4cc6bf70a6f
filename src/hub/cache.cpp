#include "hub/cache.h"

#include <fstream>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> read_if_possible(const fs::path& path) {
  try {
    return read_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

fs::path temporary_in(const fs::path& folder) {
  return folder / fmt::format(".{:08x}.tmp", std::random_device()());
}

// The temporary file is made in `scratch`, since other tools take any file in refs/ for a revision.
void write_if_possible(const fs::path& path, const std::string& text, const fs::path& scratch) {
  std::error_code fault;
  fs::create_directories(path.parent_path(), fault);
  const fs::path temporary = temporary_in(scratch);
  std::ofstream out(temporary);
  out << text;
  out.close();
  if (out) fs::rename(temporary, path, fault);
  if (!out || fault) {
    log::debug("Cannot write {}", path.string());
    fs::remove(temporary, fault);
  }
}

std::optional<Listing> read_listing(const fs::path& repository, const std::string& commit) {
  const auto text = read_if_possible(repository / "trees" / (commit + ".json"));
  return text ? from_cached_form(*text) : std::nullopt;
}

// People edit a cached config.json on purpose, so only a large file must have its listed size.
bool is_present(const fs::path& path, const ListedFile& file) {
  std::error_code fault;
  const uintmax_t size = fs::file_size(path, fault);
  return !fault && (size == file.size || (!file.is_large() && size > 0));
}

}  // namespace

Cache::Cache(const fs::path& root, std::string repository) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) {
    repository.replace(slash, 1, "--");
  }
  folder_ = root / ("models--" + repository);
  locks_ = root / ".locks" / folder_.filename();
}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path Cache::blob(const ListedFile& file) const { return folder_ / "blobs" / file.blob(); }

fs::path Cache::partial_blob(const ListedFile& file) const { return blob(file) += ".incomplete"; }

fs::path Cache::lock(const ListedFile& file) const { return locks_ / (file.blob() + ".lock"); }

std::optional<std::string> Cache::find_commit(const std::string& revision) const {
  if (is_commit_hash(revision)) return revision;
  const std::string commit(trim(read_if_possible(folder_ / "refs" / revision).value_or("")));
  return is_commit_hash(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<Listing> Cache::find_listing(const std::string& commit) const {
  return read_listing(folder_, commit);
}

bool Cache::has_file(const std::string& commit, const std::string& name,
                     const ListedFile& file) const {
  return is_present(snapshot(commit) / name, file);
}

bool Cache::has_blob(const ListedFile& file) const { return is_present(blob(file), file); }

void Cache::remember_commit(const std::string& revision, const std::string& commit) const {
  if (find_commit(revision) != commit)
    write_if_possible(folder_ / "refs" / revision, commit, folder_);
}

void Cache::remember_listing(const std::string& commit, const Listing& listing) const {
  // huggingface_hub reports a repository without this folder as corrupted.
  std::error_code ignored;
  fs::create_directories(folder_ / "snapshots", ignored);
  write_if_possible(folder_ / "trees" / (commit + ".json"), to_cached_form(listing), folder_);
}

void Cache::link(const std::string& commit, const std::string& name, const ListedFile& file) const {
  const fs::path path = snapshot(commit) / name;
  fs::create_directories(path.parent_path());
  const fs::path temporary = temporary_in(folder_);
  std::error_code no_links;
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), temporary, no_links);
  // On a file system without links, the blob itself moves into the snapshot.
  fs::rename(no_links ? blob(file) : temporary, path);
}

bool lacks_listed_file(const fs::path& folder, const std::string& name) {
  std::error_code fault;
  const fs::path snapshot = fs::canonical(folder, fault);
  if (snapshot.parent_path().filename() != "snapshots" || fs::exists(snapshot / name, fault))
    return false;
  const auto listing =
      read_listing(snapshot.parent_path().parent_path(), snapshot.filename().string());
  return listing && listing->contains(name);
}

}  // namespace quire::hub
