#include "server/http/form.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace quire::server::http {
namespace {

constexpr size_t kMaxParts = 256;
constexpr size_t kMaxBoundaryBytes = 200;
constexpr std::string_view kLineEnd = "\r\n";
constexpr size_t kNowhere = std::string_view::npos;

[[noreturn]] void refuse(std::string_view fault) {
  throw RequestError("", "The body is not a valid form: {}.", fault);
}

// Of a header such as `form-data; name="file"`. A quoted value may hold semicolons.
std::optional<std::string> parameter(std::string_view header, std::string_view name) {
  for (size_t at = header.find(';'); at != kNowhere; at = header.find(';')) {
    header.remove_prefix(at + 1);
    const size_t equals = header.find_first_of("=;");
    if (equals == kNowhere || header[equals] == ';') continue;
    const std::string_view key = trim(header.substr(0, equals));
    header = trim(header.substr(equals + 1));
    const bool is_quoted = header.starts_with('"');
    if (is_quoted) header.remove_prefix(1);
    const std::string_view value = header.substr(0, header.find(is_quoted ? '"' : ';'));
    if (equal_ignoring_case(key, name)) return std::string(is_quoted ? value : trim(value));
    header.remove_prefix(value.size());
  }
  return std::nullopt;
}

FormPart read_part(std::string_view part) {
  std::optional<std::string> name;
  for (size_t end = part.find(kLineEnd); end != 0; end = part.find(kLineEnd)) {
    if (end == kNowhere) refuse("a part's headers do not end");
    const std::string_view line = part.substr(0, end);
    if (equal_ignoring_case(line.substr(0, line.find(':')), "Content-Disposition"))
      name = parameter(line, "name");
    part.remove_prefix(end + kLineEnd.size());
  }
  if (!name) refuse("a part has no name");
  return {*name, part.substr(kLineEnd.size())};
}

}  // namespace

bool is_form(const Request& request) {
  const std::string_view type = request.header("Content-Type").value_or("");
  return equal_ignoring_case(type.substr(0, type.find_first_of("; ")), "multipart/form-data");
}

std::vector<FormPart> read_form(const Request& request) {
  const std::string boundary =
      parameter(request.header("Content-Type").value_or(""), "boundary").value_or("");
  if (boundary.empty() || boundary.size() > kMaxBoundaryBytes)
    refuse("Content-Type names no boundary");
  const std::string delimiter = "\r\n--" + boundary;
  const std::boyer_moore_searcher searcher(delimiter.begin(), delimiter.end());
  std::string_view rest = request.body;
  // Takes all up to the next delimiter.
  const auto take = [&] {
    const auto [first, last] = searcher(rest.begin(), rest.end());
    if (first == last) refuse("it ends before its last boundary");
    const std::string_view before(rest.begin(), first);
    rest = {last, rest.end()};
    return before;
  };
  const std::string_view opening = std::string_view(delimiter).substr(kLineEnd.size());
  rest.starts_with(opening) ? rest.remove_prefix(opening.size()) : void(take());

  std::vector<FormPart> parts;
  while (!rest.starts_with("--")) {
    if (parts.size() == kMaxParts) refuse("it has too many parts");
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
    if (!rest.starts_with(kLineEnd)) refuse("a boundary does not end its line");
    rest.remove_prefix(kLineEnd.size());
    parts.push_back(read_part(take()));
  }
  return parts;
}

}  // namespace quire::server::http
