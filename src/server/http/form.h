#pragma once

// Bodies in multipart/form-data, as RFC 7578 has it.

#include <string>
#include <string_view>
#include <vector>

#include "server/http/exchange.h"

namespace quire::server::http {

struct FormPart {
  std::string name;
  std::string_view content;  // It points into the request's body.
};

bool is_form(const Request& request);

// Throws a RequestError.
std::vector<FormPart> read_form(const Request& request);

}  // namespace quire::server::http
