#pragma once

// Pages of the cache on their way to or from the device.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/ids.h"

namespace quire {

struct PageCopy {
  PageId page;
  HostPageId host;
};

// Saves and exports read what was there before any of the loads and imports, and loads come after
// the saves.
struct PageCopies {
  std::vector<PageCopy> saves;  // To the executable's host pages.
  std::vector<PageCopy> loads;

  // These go to and from the caller's memory, one page after another.
  std::vector<PageId> exports;
  std::vector<PageId> imports;
  std::span<std::byte> exported;
  std::span<const std::byte> imported;
};

using CopyListener = std::function<void(std::optional<std::string> fault)>;

}  // namespace quire
