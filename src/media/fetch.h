#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::media {

// What a URL that a client sent may reach.
struct FetchPolicy {
  std::filesystem::path local_root;  // If it is empty, file URLs are refused.
  std::vector<std::string> domains;  // If there are none, any is allowed.
  bool private_addresses = false;
  size_t max_bytes;
  std::chrono::milliseconds timeout;  // For the whole download, with its look-ups and redirects.
  int max_redirects = 5;
  // Gives a host's addresses as text. If it is empty, the system's resolver does.
  std::function<std::vector<std::string>(const std::string& host)> resolve;
  std::function<bool()> is_cancelled;  // May be empty.
};

// Takes data, file, http and https URLs.
std::string fetch(std::string_view url, const FetchPolicy& policy);

}  // namespace quire::media
