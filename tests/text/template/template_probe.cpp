// Renders chat templates for the Python tests. Each line of input is a JSON request, and each line
// of output is its answer.

#include <iostream>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat_template.h"

namespace {

using quire::Json;
using quire::text::ChatTemplate;

Json answer(const Json& request) {
  std::optional<std::string> source;
  if (request.contains("source")) source = request["source"].get<std::string>();
  Json result = {{"loaded", false}};
  try {
    const auto chat_template = ChatTemplate::load(request.at("folder").get<std::string>(), source);
    if (!chat_template) return result;
    result["loaded"] = true;
    result["takes_content_parts"] = chat_template->takes_content_parts();
    result["mentions_developer"] = chat_template->mentions_role("developer");
    result["text"] = chat_template->render(
        request.at("variables"),
        {.add_generation_prompt = request.value("add_generation_prompt", false),
         .continue_final_message = request.value("continue_final_message", false)});
  } catch (const quire::Error& error) {
    result["error"] = error.what();
  }
  return result;
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << quire::dump_json(answer(quire::parse_json(line))) << '\n' << std::flush;
  }
}
