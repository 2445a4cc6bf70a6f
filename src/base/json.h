#pragma once

// Declarations only. A source file that looks inside a value includes <nlohmann/json.hpp>.

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace quire {

// Key order matters in chat templates and schemas.
using Json = nlohmann::ordered_json;

// Parses in time linear in the text, however many keys an object has, and refuses nesting deep
// enough to exhaust the stack. Throws an Error that gives the place of the fault.
Json parse_json(std::string_view text);

// As parse_json, for a file that Python may have written: a byte order mark is skipped, and the
// words NaN and Infinity are read. Errors name the file.
Json read_json(const std::filesystem::path& file);

// Compact text. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value);

}  // namespace quire
