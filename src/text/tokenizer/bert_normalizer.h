#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// Whether handle_chinese_chars puts spaces round it.
bool is_ideograph(char32_t code_point);

class BertNormalizer {
 public:
  explicit BertNormalizer(Node node);

  std::string apply(std::string_view text) const;

 private:
  std::string clean_and_space(std::string_view text) const;

  bool cleans_;  // Drops control characters, and makes all white space a space.
  bool spaces_ideographs_;
  bool lowercases_;
  bool strips_accents_;
};

}  // namespace quire::text::tokenizer
