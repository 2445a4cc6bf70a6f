#include "text/tokenizer/pcre.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <optional>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

template <auto kFree>
struct Deleter {
  void operator()(auto* pointer) const { kFree(pointer); }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Deleter<kFree>>;

template <typename T>
T* allocated(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

std::string describe(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

Owned<pcre2_code, pcre2_code_free> compile(std::string_view expression, int& status) {
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  PCRE2_SIZE offset = 0;
  return Owned<pcre2_code, pcre2_code_free>(
      pcre2_compile(units(expression), expression.size(), kOptions, &status, &offset, nullptr));
}

struct Match {
  size_t begin;
  size_t end;
};

// A search through one text.
class Search {
 public:
  Search(const pcre2_code& code, bool is_jitted, std::string_view text)
      : code_(&code), run_(is_jitted ? pcre2_jit_match : pcre2_match), text_(text) {}

  std::optional<Match> next(size_t from) {
    int status = attempt(from);
    if (is_over_limit(status) && !limits_) {
      raise_limits();
      status = attempt(from);
    }
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) throw Error("the tokenizer's pattern fails on this text: {}", describe(status));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(result_);
    return Match{offsets[0], offsets[1]};
  }

 private:
  static bool is_over_limit(int status) {
    return status == PCRE2_ERROR_JIT_STACKLIMIT || status == PCRE2_ERROR_MATCHLIMIT;
  }

  // A match is copied out at once, so a thread's nested searches can share one place for it.
  static pcre2_match_data* result_of_this_thread() {
    thread_local const Owned<pcre2_match_data, pcre2_match_data_free> result(
        allocated(pcre2_match_data_create(1, nullptr)));
    return result.get();
  }

  int attempt(size_t from) const {
    return run_(code_, units(text_), text_.size(), from, PCRE2_NO_UTF_CHECK, result_,
                limits_.get());
  }

  // Limits in proportion to the text let a huge word through, and still stop a runaway pattern.
  void raise_limits() {
    constexpr size_t kSmallestStack = size_t{1} << 20;
    constexpr size_t kLargestStack = size_t{1} << 30;
    const size_t steps = 10'000'000 + 64 * text_.size();
    const size_t stack = std::clamp(128 * text_.size(), kSmallestStack, kLargestStack);
    limits_.reset(allocated(pcre2_match_context_create(nullptr)));
    stack_.reset(pcre2_jit_stack_create(kSmallestStack, stack, nullptr));
    pcre2_jit_stack_assign(limits_.get(), nullptr, stack_.get());
    pcre2_set_match_limit(limits_.get(),
                          std::min<size_t>(steps, std::numeric_limits<uint32_t>::max()));
  }

  const pcre2_code* code_;
  decltype(&pcre2_match) run_;
  std::string_view text_;
  pcre2_match_data* result_ = result_of_this_thread();
  Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack_;
  Owned<pcre2_match_context, pcre2_match_context_free> limits_;
};

}  // namespace

struct Pcre::Code {
  Owned<pcre2_code, pcre2_code_free> compiled;
  bool is_jitted;  // Not where the system forbids executable memory.
};

Pcre::Pcre(std::string_view expression) {
  int status = 0;
  auto compiled = compile(expression, status);
  if (!compiled) throw Error("{}", describe(status));
  pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE);
  size_t machine_code_size = 0;
  pcre2_pattern_info(compiled.get(), PCRE2_INFO_JITSIZE, &machine_code_size);
  code_ = std::make_shared<const Code>(Code{std::move(compiled), machine_code_size > 0});
}

bool Pcre::compiles(std::string_view expression) {
  int status = 0;
  return compile(expression, status) != nullptr;
}

void Pcre::find_all(std::string_view text, const MatchSink& found) const {
  Search search(*code_->compiled, code_->is_jitted, text);
  std::optional<size_t> previous_end;
  size_t from = 0;
  while (const std::optional<Match> match = search.next(from)) {
    if (match->end != previous_end) {
      found(match->begin, match->end);
      previous_end = from = match->end;
    } else if (from < text.size()) {
      from += first_character(text.substr(from)).text.size();
    } else {
      return;
    }
  }
}

}  // namespace quire::text::tokenizer
