#pragma once

// The stages of a pipeline have different layers, and so different page tables. The engine sees a
// layout that has enough for any of them, and each rank is told of the pages that it has a use for.

#include <span>
#include <vector>

#include "program/cache_layout.h"
#include "program/step.h"

namespace quire::cluster {

CacheLayout cover(std::span<const CacheLayout> layouts);

std::vector<PageGrant> own_grants(std::span<const PageGrant> grants, const CacheLayout& shared,
                                  const CacheLayout& own);

}  // namespace quire::cluster
