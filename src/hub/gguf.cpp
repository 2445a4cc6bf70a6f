#include "hub/gguf.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/model_files.h"
#include "hub/weight_file.h"

namespace quire::hub {
namespace {

void check_place(const File& file, const GgufHeader& header, size_t index, size_t count) {
  const Json stated_index = header.value("split.no");
  const Json stated_count = header.value("split.count");
  // A file that was merged from parts keeps these keys, with a count of 0.
  if (count == 1 && (stated_count.is_null() || stated_count == 0)) return;
  if (stated_index == index && stated_count == count) return;
  throw Error(
      "{} is named as part {} of {}, but has split.no {:.20} and split.count {:.20}. The parts of "
      "a model must keep the ends of their names, such as -00001-of-00002.gguf",
      file.path().string(), index + 1, count, dump_json(stated_index), dump_json(stated_count));
}

}  // namespace

Gguf::Gguf(const std::filesystem::path& path) {
  const FileNames parts = with_sibling_shards(path.filename().string());
  for (const std::string& part : parts) {
    const File& file = files_.emplace_back(open_weights(path.parent_path() / part));
    GgufHeader header(file);
    check_place(file, header, files_.size() - 1, parts.size());
    for (const auto& [name, tensor] : header.tensors()) {
      if (const auto [other, added] = tensors_.emplace(name, tensor); !added) {
        throw Error("tensor {} is in both {} and {}", printable(name),
                    other->second.file->path().string(), file.path().string());
      }
    }
    if (!first_) first_.emplace(std::move(header));
  }
  if (const Json count = value("split.tensors.count");
      parts.size() > 1 && count != tensors_.size()) {
    throw Error("{} has split.tensors.count {:.20}, but its parts hold {} tensors", name(),
                dump_json(count), tensors_.size());
  }
}

Json Gguf::value(std::string_view key) const { return first_->value(key); }

Json Gguf::metadata(std::string_view prefix) const { return first_->metadata(prefix); }

bool is_gguf(const std::filesystem::path& model) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(model, ignored);
}

}  // namespace quire::hub
