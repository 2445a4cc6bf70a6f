// Prints a model's answer as it is written: ask MODEL QUESTION

#include <exception>
#include <iostream>

#include <quire/quire.h>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: ask MODEL QUESTION\n";
    return 2;
  }
  quire::LLM llm(argv[1]);
  quire::SamplingParams params;
  params.temperature = 0;
  params.max_tokens = 64;
  const quire::Completion answer = llm.chat({{"user", argv[2]}}, params, [](std::string_view text) {
    std::cout << text << std::flush;
    return true;
  });
  std::cout << "\n(" << answer.token_ids.size() << " tokens)\n";
} catch (const std::exception& fault) {
  std::cerr << fault.what() << '\n';
  return 1;
}
