#include "text/tokenizer/pre_tokenizer.h"

#include <limits>
#include <string>
#include <utility>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWordsAndSymbols = R"([\w\u200c\u200d]+|[^\w\u200c\u200d\s]+)";

// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior load_behavior(Node node) {
  const std::string_view name = node.string();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  node.unsupported();
}

// Takes the stretches of a piece in order, each a delimiter or not, and joins them into pieces.
class Splitter {
 public:
  Splitter(Piece whole, Behavior behavior, const PieceSink& sink)
      : whole_(whole), behavior_(behavior), sink_(&sink) {}

  size_t end() const { return end_; }

  void extend_to(size_t end, bool is_delimiter) {
    if (!joins_previous(is_delimiter)) flush();
    end_ = end;
    after_delimiter_ = is_delimiter;
    if (is_delimiter && behavior_ == Behavior::removed) begin_ = end;
  }

  void flush() {
    if (begin_ < end_) (*sink_)(whole_.slice(begin_, end_));
    begin_ = end_;
  }

 private:
  bool joins_previous(bool is_delimiter) const {
    switch (behavior_) {
      case Behavior::merged_with_previous:
        return is_delimiter && !after_delimiter_;
      case Behavior::merged_with_next:
        return !is_delimiter && after_delimiter_;
      case Behavior::contiguous:
        return is_delimiter == after_delimiter_;
      default:
        return false;
    }
  }

  Piece whole_;
  Behavior behavior_;
  const PieceSink* sink_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

Step split_on(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const PieceSink& sink) {
    Splitter splitter(piece, behavior, sink);
    pattern(piece.text, [&splitter, invert](size_t begin, size_t end) {
      if (splitter.end() < begin) splitter.extend_to(begin, invert);
      splitter.extend_to(end, !invert);
    });
    if (splitter.end() < piece.text.size()) splitter.extend_to(piece.text.size(), invert);
    splitter.flush();
  };
}

Step fixed_length(int length) {
  return [length](Piece piece, const PieceSink& sink) {
    Splitter splitter(piece, Behavior::contiguous, sink);
    size_t count = 0;
    for_each_character(piece.text, [&](Character next) {
      if (count++ % length == 0) splitter.flush();
      splitter.extend_to(splitter.end() + next.text.size(), false);
    });
    splitter.flush();
  };
}

Step mark_spaces(std::string_view mark, PrependScheme scheme) {
  return
      [space = literal(" "), mark = std::string(mark), scheme](Piece piece, const PieceSink& sink) {
        std::string text = replace_all(piece.text, space, mark);
        const bool prepends = scheme == PrependScheme::always ||
                              (scheme == PrependScheme::first && piece.starts_input);
        if (prepends && !text.starts_with(mark)) text.insert(0, mark);
        sink({text, piece.starts_input});
      };
}

std::vector<Step> metaspace(Node node) {
  const std::string_view mark = node["replacement"].character();
  std::vector<Step> steps{mark_spaces(mark, load_prepend_scheme(node))};
  if (node["split"].boolean_or(true)) {
    steps.push_back(split_on(literal(mark), Behavior::merged_with_next));
  }
  return steps;
}

void add_prefix_space(Piece piece, const PieceSink& sink) {
  const std::string_view space = piece.text.starts_with(' ') ? "" : " ";
  sink({std::string(space).append(piece.text), piece.starts_input});
}

void spell_as_bytes(Piece piece, const PieceSink& sink) {
  sink({spell_bytes(piece.text), piece.starts_input});
}

// WhitespaceSplit and Punctuation in one pass.
void split_as_bert(Piece piece, const PieceSink& sink) {
  size_t begin = 0;
  size_t at = 0;
  for_each_character(piece.text, [&](Character next) {
    const size_t end = at + next.text.size();
    const bool is_space = is_whitespace(next.code_point);
    if (is_space || is_punctuation(next.code_point)) {
      if (begin < at) sink(piece.slice(begin, at));
      if (!is_space) sink(piece.slice(at, end));
      begin = end;
    }
    at = end;
  });
  if (begin < at) sink(piece.slice(begin, at));
}

std::vector<Step> byte_level(Node node) {
  std::vector<Step> steps;
  if (node["add_prefix_space"].boolean()) steps.emplace_back(add_prefix_space);
  if (node["use_regex"].boolean_or(true)) {
    steps.push_back(split_on(regex(kGpt2Words), Behavior::isolated));
  }
  steps.emplace_back(spell_as_bytes);
  return steps;
}

std::vector<Step> load_steps(Node node) {
  using enum Behavior;
  const std::string_view type = node["type"].string();
  if (type == "ByteLevel") return byte_level(node);
  if (type == "Metaspace") return metaspace(node);
  if (type == "BertPreTokenizer") return {split_as_bert};
  if (type == "Split") {
    return {split_on(load_pattern(node["pattern"]), load_behavior(node["behavior"]),
                     node["invert"].boolean_or(false))};
  }
  if (type == "Digits") {
    const bool one_by_one = node["individual_digits"].boolean();
    return {split_on(each_character(is_number), one_by_one ? isolated : contiguous)};
  }
  if (type == "Punctuation") {
    const Behavior behavior = node["behavior"] ? load_behavior(node["behavior"]) : isolated;
    return {split_on(each_character(is_punctuation), behavior)};
  }
  if (type == "Whitespace") return {split_on(regex(kWordsAndSymbols), removed, /*invert=*/true)};
  if (type == "WhitespaceSplit") return {split_on(each_character(is_whitespace), removed)};
  if (type == "CharDelimiterSplit") {
    return {split_on(literal(node["delimiter"].character()), removed)};
  }
  if (type == "FixedLength") {
    return {fixed_length(node["length"].integer(1, std::numeric_limits<int>::max()))};
  }
  node["type"].unsupported();
}

}  // namespace

PreTokenizer::PreTokenizer(Node node) {
  bool is_byte_level = false;
  for (const Node component : steps_of(node, "pretokenizers")) {
    // Each one can double the text.
    if (component["type"].string() == "ByteLevel" && std::exchange(is_byte_level, true)) {
      component.fail("is a second ByteLevel, which is not supported");
    }
    for (Step& step : load_steps(component)) steps_.push_back(std::move(step));
  }
}

void PreTokenizer::run_from(size_t step, Piece piece, const PieceSink& word) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) {
    word(piece);
    return;
  }
  const auto remaining_steps = [&](Piece part) { run_from(step + 1, part, word); };
  steps_[step](piece, std::cref(remaining_steps));  // By reference, so that nothing is allocated.
}

PrependScheme load_prepend_scheme(Node metaspace) {
  if (!metaspace["add_prefix_space"].boolean_or(true)) return PrependScheme::never;
  const std::string_view name = metaspace["prepend_scheme"].string_or("always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  metaspace["prepend_scheme"].unsupported();
}

}  // namespace quire::text::tokenizer
