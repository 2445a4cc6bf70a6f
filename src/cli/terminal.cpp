#include "cli/terminal.h"

#include <cerrno>
#include <system_error>

#include <unistd.h>

#include "base/error.h"
#include "base/utf8.h"

namespace quire::cli {

bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) == 1; }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write the output: {}", std::generic_category().message(errno));
  }
}

void remark(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print_error(std::string_view message) {
  remark(fmt::format("quire: error: {}\n", without_controls(message, "")));
}

std::string without_controls(std::string_view text, std::string_view kept) {
  std::string safe;
  while (!text.empty()) {
    const utf8::Decoded next = utf8::decode(text);
    const bool control =
        next.code_point < 0x20 || (next.code_point >= 0x7f && next.code_point < 0xa0);
    utf8::append(safe,
                 control && kept.find(text[0]) == std::string_view::npos ? U' ' : next.code_point);
    text.remove_prefix(next.length);
  }
  return safe;
}

}  // namespace quire::cli
