#pragma once

#include <map>

#include "base/json.h"
#include "text/jinja/value.h"

namespace quire::text {

// The variables of one rendering, prepared as transformers prepares them.
class TemplateVariables {
 public:
  TemplateVariables(const Json& given, const std::map<std::string, std::string>& special_tokens,
                    bool add_generation_prompt);

  const jinja::Dict& dict() const { return dict_; }
  bool has_tools() const { return !dict_.find("tools")->is_none(); }

  // Adds `tag` to the last text of the final message, and returns that text as it was.
  std::string tag_final_message(std::string_view tag);

 private:
  jinja::Dict dict_;
};

}  // namespace quire::text
