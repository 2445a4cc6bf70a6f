#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "hub/model_files.h"

namespace quire::hub {
namespace {

constexpr int kCachedFormVersion = 1;
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 50;  // So that sums of sizes cannot overflow.

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string optional_text(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? "" : found->get<std::string>();
}

// Both the name and the hash become paths in the cache.
void add_checked(const std::string& name, ListedFile file, Listing& listing) {
  if (!stays_inside(name)) throw Error("the file name '{:.200}' leads out of the model", name);
  if (!is_hex(file.blob(), file.is_large() ? kSha256Digits : kSha1Digits)) {
    throw Error("the hash of {:.200} is malformed", name);
  }
  if (file.size > kMaxFileBytes) throw Error("the size of {:.200} is impossible", name);
  listing.insert_or_assign(name, std::move(file));
}

}  // namespace

bool is_commit_hash(std::string_view text) { return is_hex(text, kSha1Digits); }

bool add_tree_page(std::string_view page, Listing& listing) try {
  const Json entries = parse_json(page);
  for (const Json& entry : entries.get_ref<const Json::array_t&>()) {
    if (entry.at("type") != "file") continue;
    ListedFile file{.size = entry.at("size").get<uint64_t>(),
                    .git_hash = entry.at("oid").get<std::string>(),
                    .lfs_hash = entry.contains("lfs") ? optional_text(entry["lfs"], "oid") : "",
                    .xet_hash = optional_text(entry, "xetHash")};
    if (file.blob().starts_with('*')) return false;
    add_checked(entry.at("path").get<std::string>(), std::move(file), listing);
  }
  return true;
} catch (const Json::exception&) {
  throw Error("the list of files is malformed");
}

std::string to_cached_form(const Listing& listing) {
  Json::object_t files;
  for (const auto& [name, file] : listing) {
    Json entry{{"size", file.size}, {"blob_id", file.git_hash}};
    if (file.is_large()) {
      entry["lfs_sha256"] = file.lfs_hash;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    files.emplace_back(name, std::move(entry));
  }
  return dump_json({{"format_version", kCachedFormVersion}, {"files", std::move(files)}});
}

std::optional<Listing> from_cached_form(std::string_view text) try {
  const Json document = parse_json(text);
  if (document.at("format_version") != kCachedFormVersion) return std::nullopt;
  Listing listing;
  for (const auto& [name, entry] : document.at("files").items()) {
    add_checked(name,
                {.size = entry.at("size").get<uint64_t>(),
                 .git_hash = entry.at("blob_id").get<std::string>(),
                 .lfs_hash = optional_text(entry, "lfs_sha256"),
                 .xet_hash = optional_text(entry, "xet_hash")},
                listing);
  }
  return listing;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace quire::hub
