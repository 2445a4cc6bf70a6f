#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace quire::cli {

bool is_terminal(std::FILE* stream);

// Writes to standard output at once. Throws an Error if it cannot.
void print(std::string_view text);

// Writes a remark to standard error, so that a pipe gets only results.
void remark(std::string_view text);

// Writes the one line that tells why a command failed.
void print_error(std::string_view message);

// Replaces the characters that could drive a terminal, except those of `kept`, with spaces.
std::string without_controls(std::string_view text, std::string_view kept);

}  // namespace quire::cli
