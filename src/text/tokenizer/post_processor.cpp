#include "text/tokenizer/post_processor.h"

#include <string_view>

#include <fmt/core.h>

namespace quire::text::tokenizer {
namespace {

TokenId load_id(Node node, int vocabulary_size) {
  return TokenId{node.integer(0, vocabulary_size - 1)};
}

Frame load_template(Node node, int vocabulary_size) {
  Frame frame;
  int texts = 0;
  for (const Node item : node["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const std::string_view name = item["SpecialToken"]["id"].string();
    const Node ids = node["special_tokens"][name]["ids"];
    if (!ids) item.fail(fmt::format("names \"{}\", which special_tokens lacks", name));
    for (const Node id : ids.items()) {
      (texts == 0 ? frame.before : frame.after).push_back(load_id(id, vocabulary_size));
    }
  }
  if (texts != 1) node["single"].fail("must hold the text exactly once");
  return frame;
}

Frame load_step(Node node, int vocabulary_size) {
  const std::string_view type = node["type"].string();
  if (type == "ByteLevel") return {};  // It only moves offsets.
  if (type == "TemplateProcessing") return load_template(node, vocabulary_size);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {{load_id(node["cls"][1], vocabulary_size)}, {load_id(node["sep"][1], vocabulary_size)}};
  }
  node["type"].unsupported();
}

}  // namespace

Frame load_post_processor(Node node, int vocabulary_size) {
  Frame frame;
  for (const Node step : steps_of(node, "processors")) {
    const Frame outer = load_step(step, vocabulary_size);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
  }
  return frame;
}

}  // namespace quire::text::tokenizer
