#pragma once

#include <string>

#include "hub/cache.h"
#include "hub/listing.h"
#include "hub/repository.h"

namespace quire::hub {

// Brings `files` into the snapshot of `commit`, several at a time. Whatever stops it, the cache
// holds only whole and verified files, and the next call resumes the rest.
void download(const Repository& repository, const Cache& cache, const std::string& commit,
              const Listing& files);

}  // namespace quire::hub
