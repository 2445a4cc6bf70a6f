#include "text/tokenizer/vocabulary_files.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  if (text.empty()) throw Error("{} is empty", file.string());
  std::vector<std::string> lines;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\n', at), text.size());
    std::string& line = lines.emplace_back(text, at, end - at);
    if (line.ends_with('\r')) line.pop_back();
    if (!utf8::is_valid(line)) {
      throw Error("{}: line {} is not valid UTF-8", file.string(), lines.size());
    }
    at = end + 1;
  }
  return lines;
}

// A token's id is the number of its line, or of the last one if it is repeated.
Document read_vocab_txt(const std::filesystem::path& file) {
  const std::vector<std::string> lines = read_lines(file);
  std::unordered_map<std::string_view, size_t> ids;
  for (size_t id = 0; id < lines.size(); ++id) ids[trim_end(lines[id])] = id;
  return {file.string(), Json::object_t(ids.begin(), ids.end())};
}

Document read_merges_txt(const std::filesystem::path& file) {
  return {file.string(), Json::object({{"merges", read_lines(file)}})};
}

}  // namespace

VocabularyFiles::VocabularyFiles(const std::filesystem::path& folder, Format format)
    : vocabulary_(format == Format::vocab_txt ? read_vocab_txt(folder / "vocab.txt")
                                              : Document::read(folder / "vocab.json")),
      merges_(format == Format::vocab_txt ? Document::parse("", "{}")
                                          : read_merges_txt(folder / "merges.txt")) {}

}  // namespace quire::text::tokenizer
