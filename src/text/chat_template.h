#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"

namespace quire::text {

// A model's chat template, rendered as transformers renders it. Any number of threads may use it.
class ChatTemplate {
 public:
  // The template of a model folder, if it has one, or else `source` if that is given. Either way
  // the folder supplies bos_token and the other special tokens. Throws an Error that names the
  // file and line of a syntax error.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::string>& source = {});

  struct Options {
    bool add_generation_prompt = true;
    bool continue_final_message = false;
  };

  // `variables` is an object with `messages`, and perhaps `tools`, `documents` and others.
  // Throws an Error if the template fails, or with the template's own words if it refuses.
  std::string render(const Json& variables, Options options) const;

  // Whether the template loops over a message's content as a list of parts.
  bool takes_content_parts() const;

  // Whether the template's text has this role as a string literal.
  bool mentions_role(std::string_view role) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace quire::text
