// The first three bytes choose the formats and the splits. The rest is a model's output, in which
// a byte from 0xc0 up stands for one of the markers.

#include <cstdint>

#include "text/parsers/checks.h"

namespace {

using namespace quire::text::parsers;

template <typename Format>
const Format* pick(const std::vector<Format>& formats, uint8_t byte) {
  const size_t index = byte % (formats.size() + 1);
  return index < formats.size() ? &formats[index] : nullptr;
}

std::string expand(std::string_view input, const Words& markers) {
  constexpr uint8_t kFirstMarker = 0xc0;
  std::string output;
  for (const uint8_t byte : input) {
    if (byte >= kFirstMarker) {
      output += markers[(byte - kFirstMarker) % markers.size()];
    } else {
      output += static_cast<char>(byte);
    }
  }
  return quire::utf8::repair(output);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  Syntax::Options options{.reasoning = pick(reasoning_formats(), data[0]),
                          .calls = pick(tool_formats(), data[1]),
                          .tools = sample_tools()};
  if (options.reasoning != nullptr && data[2] % 2 == 1) options.first = Place::thought_start;
  const Syntax syntax(options);
  const std::string output =
      expand({reinterpret_cast<const char*>(data) + 3, size - 3}, words_of(options));
  QUIRE_CHECK(broken_promise(syntax, output, [&] { return size_t{1} + data[2] / 2 % 8; }).empty());
  return 0;
}
