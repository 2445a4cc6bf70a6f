#pragma once

// Runs a language model in this process. Link with Quire::Quire, from find_package(Quire).
//
// A bad flag, prompt or parameter throws std::invalid_argument, and any other fault
// std::runtime_error. Neither harms the model or another call.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// What is unset takes the model's default, as in the HTTP API.
struct SamplingParams {
  std::optional<int> max_tokens{};  // The end of the context stops the output too.
  std::optional<double> temperature{};
  std::optional<double> top_p{};
  std::optional<int> top_k{};
  std::optional<std::int64_t> seed{};
  std::vector<std::string> stop{};
  std::string json_schema{};  // Unless empty, the output meets it.
  bool logprobs = false;
  std::string extra{};  // Unless empty, a JSON object with more of the HTTP API's sampling fields.
};

struct Message {
  std::string role;
  std::string content;
};

struct Completion {
  std::string text;
  std::vector<std::int32_t> token_ids;
  std::vector<float> logprobs;  // Of each token, if they were asked for.
  std::string finish_reason;    // "stop", "length", or "abort" if the caller ended it.
};

// Gets each piece of text as it comes, on the caller's thread. Returning false ends the output.
using OnText = std::function<bool(std::string_view)>;

// Any number of threads may call one LLM, and their requests share its steps.
class __attribute__((visibility("default"))) LLM {
 public:
  // `model` is a folder, a GGUF file or a name on the Hugging Face Hub. `flags` are the engine's
  // flags of `quire serve`, such as {"--max-model-len", "8k"}.
  explicit LLM(const std::string& model, const std::vector<std::string>& flags = {});
  LLM(LLM&& other) noexcept;
  LLM& operator=(LLM&& other) noexcept;
  ~LLM();

  Completion generate(const std::string& prompt, const SamplingParams& params = {},
                      const OnText& on_text = {});
  Completion chat(const std::vector<Message>& messages, const SamplingParams& params = {},
                  const OnText& on_text = {});

  // These run all their inputs together, and give the results in the same order.
  std::vector<Completion> generate_all(const std::vector<std::string>& prompts,
                                       const SamplingParams& params = {});
  std::vector<std::vector<float>> embed(const std::vector<std::string>& texts);

  std::vector<std::int32_t> tokenize(std::string_view text) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire
