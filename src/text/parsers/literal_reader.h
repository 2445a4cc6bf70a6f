#pragma once

#include <string>
#include <string_view>

#include "text/parsers/format.h"
#include "text/parsers/unread.h"

namespace quire::text::parsers {

// Rewrites one value as JSON, as it arrives. What is JSON already stays as it is. In Python's
// notation, the keyword arguments of a call make an object.
class LiteralReader {
 public:
  enum class Status { reading, waiting, done, fault };

  explicit LiteralReader(Notation notation = Notation::json) : notation_(notation) {}

  // Reads a little of `input`, which is not empty. It is waiting if it needs more to go on.
  Status read(Unread& input, std::string& out);

  // Whether a value has begun inside the outermost brackets.
  bool has_content() const { return has_content_; }

 private:
  enum class Next { key, colon, value, comma };

  Status read_string(Unread& input, std::string& out);
  Status read_escape(Unread& input, std::string& out) const;
  Status read_python_escape(Unread& input, std::string& out) const;
  Status read_punctuation(Unread& input, std::string& out);
  Status end_word(std::string& out);
  Status open(char bracket, std::string& out);
  Status close(char bracket, std::string& out);
  bool begin_item(std::string& out);
  Status end_item();
  bool in_call() const;
  bool in_object() const;

  Notation notation_;
  Next next_ = Next::value;
  std::string closers_;     // Of the brackets that are open.
  std::string_view quote_;  // Of the string that is open.
  std::string word_;        // A number, a constant or a bare key, so far.
  std::string separator_;   // Written only once an item follows it.
  bool has_content_ = false;
};

// Appends `text` as it is written inside a JSON string.
void append_escaped(std::string& out, std::string_view text);

}  // namespace quire::text::parsers
