#include "hub/resolve.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/gguf_choice.h"
#include "hub/model_files.h"
#include "hub/repository.h"
#include "hub/settings.h"
#include "hub/weight_file.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

// With a usable copy in the cache, a slow Hub is not worth a longer wait.
constexpr std::chrono::seconds kBriefTimeout{2};
constexpr int kQueryAttempts = 4;

// One commit of a repository, and how much of it the cache holds.
class Snapshot {
 public:
  Snapshot(const Cache& cache, std::string commit, Listing listing, std::string_view choice)
      : cache_(cache), commit_(std::move(commit)), listing_(std::move(listing)), choice_(choice) {
    for (const auto& [name, file] : listing_) names_.insert(name);
  }

  // The parts of the model, if it is in GGUF format.
  FileNames gguf(Files files) const {
    return files == Files::adapter ? FileNames() : choose_gguf(names_, files, choice_, "it");
  }

  fs::path path(Files files) const {
    const FileNames parts = gguf(files);
    return parts.empty() ? cache_.snapshot(commit_) : cache_.snapshot(commit_) / *parts.begin();
  }

  // The files to fetch next. Small ones come first, since the index among them names the shards.
  Listing missing(Files files) const {
    if (files == Files::adapter) return absent({kAdapterConfig, find_adapter_weights(names_)});
    if (const FileNames parts = gguf(files); !parts.empty()) return absent(parts);
    FileNames small;
    std::ranges::copy_if(names_, std::inserter(small, small.end()), is_text_file);
    if (small.empty() && find_extra_text(names_).empty()) throw Error("it has no config.json");
    if (Listing text = absent(small); files == Files::text || !text.empty()) return text;
    const std::optional<std::string> index = find_weight_index(names_);
    if (!index) {
      FileNames weights = find_unindexed_weights(names_, "it").shards;
      weights.insert("config.json");
      return absent(weights);
    }
    const Listing first = absent({"config.json", *index});
    return first.empty() ? absent(read_weight_index(cache_.snapshot(commit_) / *index).shards)
                         : first;
  }

  // Other tools fill the cache without these, and many uses need none, so a copy is usable as it
  // is.
  Listing missing_extras(Files files) const {
    if (files == Files::adapter || !gguf(files).empty()) return {};
    FileNames extras = find_extra_text(names_);
    if (files == Files::all) extras.merge(find_module_weights(names_));
    return absent(extras);
  }

 private:
  Listing absent(const FileNames& names) const {
    Listing files;
    for (const std::string& name : names) {
      const auto file = listing_.find(name);
      if (file == listing_.end()) throw Error("it lacks {:.200}", name);
      if (!cache_.has_file(commit_, name, file->second)) files.insert(*file);
    }
    return files;
  }

  const Cache& cache_;
  std::string commit_;
  Listing listing_;
  std::string_view choice_;
  FileNames names_;
};

// Older versions of huggingface_hub keep no listing, so what they downloaded must speak for itself.
Listing list_downloaded(const fs::path& snapshot) {
  Listing listing;
  std::error_code fault;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot, fault)) {
    const uint64_t size = entry.file_size(fault);
    if (!fault) listing[entry.path().lexically_relative(snapshot).string()] = {.size = size};
  }
  return listing;
}

class Resolver {
 public:
  Resolver(const ModelReference& model, std::string choice, const Inspection& inspect)
      : inspect_(inspect),
        choice_(std::move(choice)),
        revision_(model.revision),
        settings_(read_settings(model)),
        repository_(model.name, settings_, model.interrupt),
        cache_(settings_.cache, model.name) {}

  fs::path resolve(Files files) const {
    const std::optional<std::string> cached = cache_.find_commit(revision_);
    const std::optional<std::string> flaw = find_flaw(cached, files);
    if (settings_.offline) {
      if (flaw) throw Error("HF_HUB_OFFLINE forbids a download, and {}", *flaw);
      return use_cached(*cached, files);
    }
    if (flaw) return fetch(files, {kQueryAttempts, settings_.query_timeout});
    try {
      const Repository::Patience brief{1, std::min(settings_.query_timeout, kBriefTimeout)};
      // A commit needs no query, but a download would take long to give up on an absent Hub.
      if (is_commit_hash(revision_) && !cached_snapshot(*cached).missing_extras(files).empty()) {
        repository_.find_commit(revision_, brief);
      }
      return fetch(files, brief);
    } catch (const Error& fault) {
      log::warning("Using the cached copy of {}: {}", repository_.name(), fault.what());
      return use_cached(*cached, files);
    }
  }

 private:
  Snapshot cached_snapshot(const std::string& commit) const {
    const std::optional<Listing> listing = cache_.find_listing(commit);
    return {cache_, commit, listing ? *listing : list_downloaded(cache_.snapshot(commit)), choice_};
  }

  fs::path use_cached(const std::string& commit, Files files) const {
    const Snapshot snapshot = cached_snapshot(commit);
    for (const auto& [name, file] : snapshot.missing_extras(files)) {
      log::warning("The cached copy of {} lacks {}, which its tokenizer or its embeddings may need",
                   repository_.name(), name);
    }
    return snapshot.path(files);
  }

  // Why the cache alone cannot supply the files, if it cannot.
  std::optional<std::string> find_flaw(const std::optional<std::string>& commit,
                                       Files files) const {
    std::error_code ignored;
    if (!commit || !fs::exists(cache_.snapshot(*commit), ignored)) {
      return fmt::format("it is neither a folder nor in the cache {}", settings_.cache.string());
    }
    const fs::path folder = cache_.snapshot(*commit);
    try {
      const Listing missing = cached_snapshot(*commit).missing(files);
      if (missing.empty()) return std::nullopt;
      throw Error("it lacks {}", missing.begin()->first);
    } catch (const Error& fault) {
      return fmt::format("the copy in {} is incomplete: {}", folder.string(), fault.what());
    }
  }

  fs::path fetch(Files files, Repository::Patience patience) const {
    const std::string commit =
        is_commit_hash(revision_) ? revision_ : repository_.find_commit(revision_, patience);
    std::optional<Listing> listing = cache_.find_listing(commit);
    if (!listing) {
      listing = repository_.list_files(commit, patience);
      cache_.remember_listing(commit, *listing);
    }
    const Snapshot snapshot(cache_, commit, *listing, choice_);
    if (files != Files::adapter && snapshot.gguf(files).empty()) {
      download(repository_, cache_, commit, snapshot.missing(Files::text));
      download(repository_, cache_, commit, snapshot.missing_extras(Files::text));
      if (inspect_ && !(snapshot.missing(files).empty() && snapshot.missing_extras(files).empty()))
        inspect_(cache_.snapshot(commit));
    }
    download(repository_, cache_, commit, snapshot.missing_extras(files));
    download(repository_, cache_, commit, snapshot.missing(files));
    download(repository_, cache_, commit, snapshot.missing(files));  // The shards of an index.

    // The revision moves last, and never from a whole model to one without weights.
    const Files whole = files == Files::text ? Files::all : files;
    if (!find_flaw(commit, whole) || find_flaw(cache_.find_commit(revision_), whole)) {
      cache_.remember_commit(revision_, commit);
    }
    return snapshot.path(files);
  }

  const Inspection& inspect_;
  std::string choice_;
  std::string revision_;
  Settings settings_;
  Repository repository_;
  Cache cache_;
};

// Says why `path`, which cannot be the name of a repository, is no model either.
Error explain_bad_path(const fs::path& path, fs::file_status status, std::error_code fault) {
  if (fs::exists(status)) {
    return Error(
        "{} is a file, and not GGUF; name the folder that holds config.json and the weights",
        path.string());
  }
  if (status.type() != fs::file_type::not_found) {
    return Error("cannot read {}: {}", path.string(), fault.message());
  }
  return Error("there is no {} '{}', and a model of the Hub is named as OWNER/NAME",
               path.extension() == ".gguf" ? "file" : "folder", path.string());
}

// Ollama's files have no extension.
bool looks_like_gguf(const fs::path& path) {
  if (path.extension() == ".gguf") return true;
  const File file(path);
  return file.size() >= 4 && read_text(file, 0, 4) == "GGUF";
}

// A folder or a repository, and what chooses among its GGUF files.
struct Name {
  std::string place;
  std::string choice;
};

Name split_name(const std::string& name) {
  std::error_code ignored;
  if (fs::exists(expand_home(name), ignored)) return {name};
  if (const size_t colon = name.rfind(':'); colon != std::string::npos && colon + 1 < name.size()) {
    const std::string place = name.substr(0, colon);
    if (fs::is_directory(expand_home(place), ignored) || is_repository_name(place))
      return {place, name.substr(colon + 1)};
  }
  const size_t slash = name.find('/', name.find('/') + 1);
  if (name.ends_with(".gguf") && slash != std::string::npos &&
      is_repository_name(name.substr(0, slash)))
    return {name.substr(0, slash), name.substr(slash + 1)};
  return {name};
}

// Large models keep the parts of each quantization in a folder of their own.
FileNames list_with_subfolders(const fs::path& folder) {
  FileNames names = list_folder(folder);
  for (const std::string& name : FileNames(names)) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / name, ignored)) {
      if (entry.path().extension() == ".gguf")
        names.insert(name + "/" + entry.path().filename().string());
    }
  }
  return names;
}

}  // namespace

fs::path resolve(const ModelReference& model, Files files, const Inspection& inspect) {
  const Name name = split_name(model.name);
  fs::path path = expand_home(name.place);
  std::error_code fault;
  const fs::file_status status = fs::status(path, fault);
  if (files == Files::adapter && fs::is_directory(status)) return path;
  if (files == Files::adapter && fs::exists(status))
    throw Error("{} is a file; name the folder that holds {}", path.string(), kAdapterConfig);
  if (fs::is_directory(status)) {
    const FileNames gguf =
        choose_gguf(name.choice.empty() ? list_folder(path) : list_with_subfolders(path), files,
                    name.choice, path.string());
    return gguf.empty() ? path : path / *gguf.begin();
  }
  if (fs::is_regular_file(status) && looks_like_gguf(path)) return path;
  std::error_code ignored;
  const bool is_missing_file =
      name.choice.empty() && path.extension() == ".gguf" &&
      (!path.has_parent_path() || fs::is_directory(path.parent_path(), ignored));
  if (fs::exists(status) || is_missing_file || !is_repository_name(name.place))
    throw explain_bad_path(path, status, fault);
  if (!stays_inside(model.revision) || model.revision.starts_with('.')) {
    throw Error("'{}' is not a branch, a tag or a commit", model.revision);
  }
  ModelReference repository = model;
  repository.name = name.place;
  try {
    return Resolver(repository, name.choice, inspect).resolve(files);
  } catch (const Error& cause) {
    throw Error("cannot get {}{}: {}", model.name,
                model.revision == "main" ? "" : " at revision " + model.revision, cause.what());
  }
}

}  // namespace quire::hub
