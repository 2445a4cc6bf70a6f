#pragma once

// JSON as it is written in flags. Values travel as text, like those of every other flag.

#include <string>
#include <string_view>

#include "cli/flags/flag.h"

namespace quire::cli {

// Strict, compact JSON for a word that is a JSON object, in which sizes such as 32K may stand bare.
std::string parse_json_object(std::string_view word);

// Words as they are, or the strings of a single word that is a JSON list.
Words parse_string_list(const Words& words);

// `object`, which may be empty, after the flag `--x.PATH WORD`. A path that ends in "+" appends the
// comma-separated items of `word` to a list.
std::string set_json_member(std::string_view object, std::string_view path, std::string_view word);

}  // namespace quire::cli
