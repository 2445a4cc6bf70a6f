#include "text/tokenizer/post_processor.h"

#include <array>
#include <limits>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace quire::text::tokenizer {
namespace {

PairPart text(size_t index, bool is_type_one) { return {index, {}, is_type_one}; }

PairPart special(std::vector<TokenId> tokens, bool is_type_one) {
  return {std::nullopt, std::move(tokens), is_type_one};
}

TokenId load_id(Node node, int vocabulary_size) {
  return TokenId{node.integer(0, vocabulary_size - 1)};
}

std::vector<TokenId> load_special(Node processor, Node item, int vocabulary_size) {
  const std::string_view name = item["SpecialToken"]["id"].string();
  const Node ids = processor["special_tokens"][name]["ids"];
  if (!ids) item.fail(fmt::format("names \"{}\", which special_tokens lacks", name));
  std::vector<TokenId> tokens;
  for (const Node id : ids.items()) tokens.push_back(load_id(id, vocabulary_size));
  return tokens;
}

Frame load_single(Node node, int vocabulary_size) {
  Frame frame;
  int texts = 0;
  for (const Node item : node["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    for (const TokenId token : load_special(node, item, vocabulary_size)) {
      (texts == 0 ? frame.before : frame.after).push_back(token);
    }
  }
  if (texts != 1) node["single"].fail("must hold the text exactly once");
  return frame;
}

std::vector<PairPart> load_pair(Node node, int vocabulary_size) {
  std::vector<PairPart> parts;
  std::array<int, 2> uses{};
  int last_type = 0;
  for (const Node item : node["pair"].items()) {
    const Node sequence = item["Sequence"];
    const Node type_id = (sequence ? sequence : item["SpecialToken"])["type_id"];
    const int type = type_id.integer(0, std::numeric_limits<int>::max());
    if (type > 1 || type < std::exchange(last_type, type)) {
      type_id.fail(fmt::format("is {}, but token types must be a run of 0, then one of 1", type));
    }
    if (!sequence) {
      parts.push_back(special(load_special(node, item, vocabulary_size), type == 1));
      continue;
    }
    const std::string_view name = sequence["id"].string();
    if (name != "A" && name != "B") sequence["id"].unsupported();
    parts.push_back(text(name == "A" ? 0 : 1, type == 1));
    ++uses[*parts.back().text];
  }
  if (uses != std::array{1, 1}) node["pair"].fail("must hold each text exactly once");
  return parts;
}

PostProcessor load_step(Node node, int vocabulary_size) {
  const std::string_view type = node["type"].string();
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    const TokenId cls = load_id(node["cls"][1], vocabulary_size);
    const TokenId sep = load_id(node["sep"][1], vocabulary_size);
    return type == "BertProcessing" ? bert_processor(cls, sep) : roberta_processor(cls, sep);
  }
  if (type != "TemplateProcessing") node["type"].unsupported();
  PostProcessor processor{load_single(node, vocabulary_size), {}, {}};
  try {
    processor.pair = load_pair(node, vocabulary_size);
  } catch (const Error& fault) {
    processor.pair_fault = fault.what();
  }
  return processor;
}

}  // namespace

PostProcessor load_post_processor(Node node, int vocabulary_size) {
  std::optional<PostProcessor> whole;
  for (const Node step : steps_of(node, "processors")) {
    if (step["type"].string() == "ByteLevel") continue;  // It only moves offsets.
    PostProcessor outer = load_step(step, vocabulary_size);
    if (whole) {
      auto& [before, after] = outer.single;
      before.insert(before.end(), whole->single.before.begin(), whole->single.before.end());
      after.insert(after.begin(), whole->single.after.begin(), whole->single.after.end());
      outer.pair_fault = "the post_processor of tokenizer.json has more than one template";
    }
    whole = std::move(outer);
  }
  return whole ? *whole : frame_each({});
}

PostProcessor frame_each(const Frame& frame) {
  return {frame,
          {special(frame.before, false), text(0, false), special(frame.after, false),
           special(frame.before, true), text(1, true), special(frame.after, true)},
          {}};
}

PostProcessor bert_processor(TokenId cls, TokenId sep) {
  return {{{cls}, {sep}},
          {special({cls}, false), text(0, false), special({sep}, false), text(1, true),
           special({sep}, true)},
          {}};
}

PostProcessor roberta_processor(TokenId cls, TokenId sep) {
  return {{{cls}, {sep}},
          {special({cls}, false), text(0, false), special({sep, sep}, false), text(1, false),
           special({sep}, false)},
          {}};
}

}  // namespace quire::text::tokenizer
