// Any input is a template. It may be refused with an Error, and must do nothing worse.

#include <cstdint>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "text/chat/variables.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace {

constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": [{"type": "text", "text": "Größe 🪿?"}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]}
  ],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"maximum": -3}}}]
})";

// Low enough that a template which spends them all does not slow the fuzzer.
constexpr quire::text::jinja::Limits kLimits{.steps = 200'000, .memory = size_t{16} << 20};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire::text;
  static const quire::Json given = quire::parse_json(kVariables);
  try {
    const auto syntax = jinja::parse({reinterpret_cast<const char*>(data), size}, "the input");
    const TemplateVariables variables(given, {{"bos_token", "<s>"}}, true);
    QUIRE_CHECK(quire::utf8::is_valid(jinja::render(*syntax, variables.dict(), kLimits)));
  } catch (const quire::Error& error) {
    QUIRE_CHECK(quire::utf8::is_valid(error.what()));
  }
  return 0;
}
