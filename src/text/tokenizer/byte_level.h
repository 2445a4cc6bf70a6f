#pragma once

#include <optional>
#include <string>
#include <string_view>

// Byte-level vocabularies spell each of the 256 bytes as one printable character: a space is Ġ.
namespace quire::text::tokenizer {

std::string spell_bytes(std::string_view bytes);

// Nothing if a character of `spelling` stands for no byte.
std::optional<std::string> unspell_bytes(std::string_view spelling);

}  // namespace quire::text::tokenizer
