#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/chat/files.h"

namespace quire::text {

// A model's chat template, rendered as transformers renders it. Any number of threads may use it.
class ChatTemplate {
 public:
  // `source` if that is given, or else the template of a model folder, if it has one. Either way
  // the folder supplies bos_token and the other special tokens. A `source` that is the name of one
  // of the folder's templates picks that one. gpt-oss's own gives way to the built-in
  // one for Harmony. Throws an Error that names the file and line of a syntax error.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::string>& source = {});
  static std::optional<ChatTemplate> load(ChatTemplateFiles files,
                                          const std::optional<std::string>& source = {});

  struct Options {
    bool add_generation_prompt = true;
    bool continue_final_message = false;
  };

  // `variables` is an object with `messages`, and perhaps `tools`, `documents` and others.
  // Throws an Error if the template fails, or with the template's own words if it refuses.
  std::string render(const Json& variables, Options options) const;

  // The same, for a short conversation that tries the template out, with little work allowed.
  std::string render_sample(const Json& variables) const;

  // The text of the templates that it chooses between.
  std::string source() const;

  // Whether to give the template a message's content as a list of parts. That is so if it needs
  // parts, or if it loops over them and renders one text part just as it renders a string.
  bool takes_content_parts() const;

  // Whether the template's text has this role as a string literal.
  bool mentions_role(std::string_view role) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace quire::text
