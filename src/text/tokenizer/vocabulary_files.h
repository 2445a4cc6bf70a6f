#pragma once

#include <filesystem>

#include "text/tokenizer/document.h"
#include "text/tokenizer/model.h"

namespace quire::text::tokenizer {

// The files that hold the vocabulary in a folder from before tokenizer.json.
class VocabularyFiles {
 public:
  enum class Format { vocab_txt, vocab_json_and_merges };

  VocabularyFiles(const std::filesystem::path& folder, Format format);

  ModelSource model(Node options) const {
    return {options, vocabulary_.root(), merges_["merges"], /*is_rebuilt=*/true};
  }

 private:
  Document vocabulary_;
  Document merges_;
};

}  // namespace quire::text::tokenizer
