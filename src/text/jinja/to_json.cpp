#include "text/jinja/to_json.h"

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "text/jinja/comparison.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

std::string escape(uint32_t character) {
  constexpr std::string_view kCharacters = "\"\\\n\r\t\b\f";
  constexpr std::string_view kLetters = "\"\\nrtbf";
  if (character > 0xffff) {
    return escape(0xd800 + ((character - 0x10000) >> 10)) + escape(0xdc00 + (character & 0x3ff));
  }
  const size_t known =
      character < 0x80 ? kCharacters.find(static_cast<char>(character)) : kUnlimited;
  return known != kUnlimited ? std::string{'\\', kLetters[known]}
                             : fmt::format("\\u{:04x}", character);
}

std::string scalar_text(const Value& value) {
  if (value.is_none()) return "null";
  if (value.is_boolean()) return value.truth() ? "true" : "false";
  if (!value.is_number()) value.reject("a value that JSON can hold");
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
  return repr(value);
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string take() { return std::move(out_); }

  void write(const Value& value) {
    const Nesting nesting;
    if (value.if_string()) {
      write_string(value.text());
    } else if (value.if_dict()) {
      write_dict(value.dict());
    } else if (value.if_sequence(Sequence::Kind::list) ||
               value.if_sequence(Sequence::Kind::tuple)) {
      write_members('[', value.if_sequence()->items(), ']',
                    [&](const Value& item) { write(item); });
    } else {
      append(out_, scalar_text(value));
    }
  }

 private:
  void write_string(std::string_view text) {
    spend(text.size() / 4);
    out_ += '"';
    while (!text.empty()) {
      const auto special = std::ranges::find_if(text, [&](unsigned char byte) {
        return byte < ' ' || byte == '"' || byte == '\\' || (style_.ensure_ascii && byte > '~');
      });
      append(out_, {text.begin(), special});
      text = {special, text.end()};
      if (text.empty()) break;
      const utf8::Decoded decoded = utf8::decode(text);
      append(out_, escape(decoded.code_point));
      text.remove_prefix(decoded.length);
    }
    out_ += '"';
  }

  void write_dict(const Dict& dict) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [](auto* a, auto* b) { return order(a->key, b->key) < 0; });
    }
    write_members('{', entries, '}', [&](const Dict::Entry* entry) {
      write_string(entry->key.if_string() ? to_text(entry->key) : scalar_text(entry->key));
      append(out_, style_.key_separator);
      write(entry->value);
    });
  }

  void write_members(char open, const auto& members, char close, const auto& write_member) {
    out_ += open;
    ++level_;
    for (std::string_view separator; const auto& member : members) {
      append(out_, std::exchange(separator, style_.item_separator));
      start_line();
      write_member(member);
    }
    --level_;
    if (!members.empty()) start_line();
    out_ += close;
  }

  void start_line() {
    if (style_.indent) append(out_, '\n' + repeat(*style_.indent, level_));
  }

  const JsonStyle& style_;
  std::string out_;
  size_t level_ = 0;
};

}  // namespace

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace quire::text::jinja
