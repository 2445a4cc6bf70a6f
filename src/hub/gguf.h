#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include "hub/gguf_header.h"

namespace quire::hub {

// A model in GGUF format: one file, or the parts NAME-00001-of-0000N.gguf.
class Gguf {
 public:
  // `path` is any of the parts. Throws an Error that names a missing, truncated or damaged one.
  explicit Gguf(const std::filesystem::path& path);
  Gguf(const Gguf&) = delete;  // Tensors point into it.

  std::string name() const { return files_.front().path().string(); }
  const Checkpoint::Tensors& tensors() const { return tensors_; }

  // As in GgufHeader.
  Json value(std::string_view key) const;
  Json metadata(std::string_view prefix) const;

 private:
  std::deque<File> files_;
  std::optional<GgufHeader> first_;
  Checkpoint::Tensors tensors_;
};

// For a path that `resolve` gave, which is otherwise a folder.
bool is_gguf(const std::filesystem::path& model);

}  // namespace quire::hub
