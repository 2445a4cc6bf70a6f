#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace quire {

void broken_invariant(std::string_view condition, const char* file, int line) {
  fmt::print(stderr, "quire: internal error at {}:{}: expected {}\n", file, line, condition);
  std::abort();
}

}  // namespace quire
