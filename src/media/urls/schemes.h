#pragma once

#include <string_view>

#include "media/fetch.h"

namespace quire::media {

// These two take what follows the colon.
std::string fetch_data(std::string_view rest, const FetchPolicy& policy);
std::string fetch_file(std::string_view rest, const FetchPolicy& policy);

std::string fetch_http(std::string_view url, const FetchPolicy& policy);

}  // namespace quire::media
