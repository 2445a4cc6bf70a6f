#pragma once

#include <string_view>

#include "media/fetch.h"

namespace quire::media {

// These two take what follows the colon.
Fetched fetch_data(std::string_view rest, const FetchPolicy& policy);
Fetched fetch_file(std::string_view rest, const FetchPolicy& policy);

Fetched fetch_http(std::string_view url, const FetchPolicy& policy);

}  // namespace quire::media
