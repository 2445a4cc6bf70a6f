#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace quire::text::tokenizer {

class Document;

// A place in a JSON file. Asking it for the wrong kind of value throws an Error that names the file
// and the place. Null counts as absent, and so does everything below something absent.
class Node {
 public:
  explicit operator bool() const;
  bool is_boolean() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // Unlike all else here, it tells a key that is null from one that is absent.
  bool has(std::string_view key) const;

  // `key` must outlive the result.
  Node operator[](std::string_view key) const;
  Node operator[](size_t index) const;
  size_t size() const;

  // Both are empty when the node is absent.
  std::vector<Node> items() const;
  std::vector<std::pair<std::string_view, Node>> members() const;

  bool boolean() const;
  bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }
  std::string_view string() const;
  std::string_view string_or(std::string_view fallback) const {
    return *this ? string() : fallback;
  }
  std::string_view character() const;
  double number() const;
  int integer(int low, int high) const;

  // `fault` completes a sentence that begins with the place.
  [[noreturn]] void fail(std::string_view fault) const;
  // For a string that names something which is not built.
  [[noreturn]] void unsupported() const;

 private:
  friend class Document;
  Node(const Document& document, const Json& value, std::string_view missing_key = {})
      : document_(&document), value_(&value), missing_key_(missing_key) {}

  void expect(bool satisfied, std::string_view kind) const;

  const Document* document_;
  const Json* value_;  // The parent, if the key is missing.
  std::string_view missing_key_;
};

// A file that holds one JSON object. It must outlive its nodes.
class Document {
 public:
  static Document read(const std::filesystem::path& file);
  // A file that does not exist reads as an empty object.
  static Document read_optional(const std::filesystem::path& file);
  static Document parse(std::string name, std::string_view text);
  Document(std::string name, Json root);
  ~Document();

  const std::string& name() const { return name_; }
  Node root() const { return {*this, *root_}; }
  Node operator[](std::string_view key) const { return root()[key]; }

 private:
  friend class Node;
  std::string name_;
  std::unique_ptr<const Json> root_;
};

// Also true of a link to nothing: that is a damaged download, and reading it says so.
bool is_present(const std::filesystem::path& file);

// The steps of a normalizer or the like, in order, with each Sequence replaced by its `list`.
std::vector<Node> steps_of(Node component, std::string_view list);

}  // namespace quire::text::tokenizer
