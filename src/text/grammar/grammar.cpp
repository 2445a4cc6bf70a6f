#include "text/grammar/grammar.h"

#include <future>
#include <system_error>
#include <utility>

#include <nlohmann/json.hpp>
#include <pthread.h>
#include <xgrammar/xgrammar.h>

#include "base/error.h"
#include "base/strings.h"
#include "text/grammar/hooks.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"
#include "text/grammar/structural_tag.h"

namespace quire::text::grammar {
namespace {

constexpr int64_t kSharedMaskBytes = int64_t{256} << 20;
constexpr size_t kCompilerStackBytes = size_t{256} << 20;

// XGrammar lets these two bytes begin a character, but they begin a surrogate.
constexpr char kSurrogateLead = '\xed';
constexpr unsigned char kLeastSurrogateSecond = 0xa0;

struct Vocabulary {
  xgrammar::TokenizerInfo index;
  std::vector<TokenId> specials;
  TokenSet ordinary;
  TokenSet after_surrogate_lead;
};

// Padding ids have no text, and XGrammar never allows a token without text.
Vocabulary index_vocabulary(const Tokenizer& tokenizer, int vocab_size) {
  std::vector<std::string> texts;
  std::vector<TokenId> specials;
  TokenSet ordinary(vocab_size);
  TokenSet after_lead(vocab_size);
  for (int id = 0; id < std::min(vocab_size, tokenizer.size()); ++id) {
    const TokenId token{id};
    const std::string& text = texts.emplace_back(tokenizer.bytes(token));
    if (text.empty()) continue;
    tokenizer.is_special(token) ? specials.push_back(token) : ordinary.insert(token);
    if (static_cast<unsigned char>(text[0]) < kLeastSurrogateSecond) after_lead.insert(token);
  }
  return {xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, vocab_size, std::vector<int>()),
          std::move(specials), std::move(ordinary), std::move(after_lead)};
}

// XGrammar recurses along chains of rules, and only the size of the source bounds their length.
void run_on_large_stack(std::packaged_task<void()> task) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kCompilerStackBytes);
  const auto run = [](void* work) -> void* {
    (*static_cast<std::packaged_task<void()>*>(work))();
    return nullptr;
  };
  pthread_t thread{};
  const int fault = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (fault != 0) throw std::system_error(fault, std::generic_category(), "No compiler thread");
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace

struct Grammar {
  std::shared_ptr<const Vocabulary> vocabulary;
  xgrammar::CompiledGrammar compiled;
  TokenSet usable;  // The ordinary tokens, and the special ones that the source names.
};

size_t memory_bytes(const Grammar& grammar) { return grammar.compiled.MemorySizeBytes(); }

struct Matcher::State {
  std::shared_ptr<const Grammar> grammar;
  xgrammar::GrammarMatcher matcher{grammar->compiled};
  bool after_surrogate_lead = false;

  // XGrammar's handle, so a copy shares the state.
  struct Mark {
    xgrammar::GrammarMatcher matcher;
    bool after_surrogate_lead;
    int accepted = 0;  // By that matcher, since.
    bool is_replaced = false;
  };
  std::optional<Mark> mark;
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : state_(std::make_unique<State>(State{std::move(grammar)})) {}

Matcher::~Matcher() = default;

void Matcher::next_tokens(TokenSet& tokens) {
  const std::span<uint32_t> words = tokens.words();
  int64_t length = std::ssize(words);
  DLTensor tensor{.data = words.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &length};
  Watch watch;
  state_->matcher.FillNextTokenBitmask(&tensor);
  const Grammar& grammar = *state_->grammar;
  grammar.usable.restrict(words);
  if (state_->after_surrogate_lead) grammar.vocabulary->after_surrogate_lead.restrict(words);
}

bool Matcher::accept(TokenId token) {
  Watch watch;
  const Grammar& grammar = *state_->grammar;
  if (!grammar.usable.has(token) || !state_->matcher.AcceptToken(raw(token))) return false;
  const std::string& text = grammar.vocabulary->index.GetDecodedVocab()[raw(token)];
  state_->after_surrogate_lead = text.ends_with(kSurrogateLead);
  if (state_->mark && !state_->mark->is_replaced) ++state_->mark->accepted;
  return true;
}

bool Matcher::is_complete() const { return state_->matcher.IsCompleted(); }

void Matcher::reset() {
  state_->matcher = xgrammar::GrammarMatcher(state_->grammar->compiled);
  state_->after_surrogate_lead = false;
  if (state_->mark) state_->mark->is_replaced = true;
}

void Matcher::mark() { state_->mark = State::Mark{state_->matcher, state_->after_surrogate_lead}; }

void Matcher::rewind() {
  const State::Mark mark = *std::exchange(state_->mark, std::nullopt);
  state_->matcher = mark.matcher;
  state_->after_surrogate_lead = mark.after_surrogate_lead;
  if (mark.accepted > 0) state_->matcher.Rollback(mark.accepted);
}

struct Compiler::Parts {
  std::shared_ptr<const Vocabulary> vocabulary;
  // A state's mask is worked out when a matcher first reaches it. Doing all at once takes minutes
  // for a large schema.
  xgrammar::GrammarCompiler compiler{vocabulary->index, /*max_threads=*/1, /*cache_enabled=*/true,
                                     kSharedMaskBytes, /*enable_dynamic_compilation=*/true};

  bool matches(const std::string& pattern, const std::string& text) {
    xgrammar::GrammarMatcher matcher(compiler.CompileRegex(plain_regex(pattern)));
    return matcher.AcceptString(text) && matcher.IsCompleted();
  }

  // XGrammar takes no pattern for whitespace, so a fixed layout is chosen that the pattern allows.
  xgrammar::CompiledGrammar compile_schema(const Source& source) {
    const auto& [compact, closed_objects, whitespace] = source.style;
    const std::string schema =
        dump_json(plain_schema(parse_json(source.text), {.closed_objects = closed_objects}));
    if (!compact && !whitespace) {
      return compiler.CompileJSONSchema(schema, true, {}, {}, true, kMaxWhitespace);
    }
    if (whitespace && !matches(*whitespace, "")) {
      throw Error("whitespace_pattern must also match the empty string.");
    }
    const std::string space = !whitespace || matches(*whitespace, " ") ? " " : "";
    return compiler.CompileJSONSchema(schema, false, {}, std::pair("," + space, ":" + space));
  }

  TokenSet usable_tokens(std::string_view literals, const std::set<int64_t>& ids) const {
    TokenSet usable = vocabulary->ordinary;
    for (const TokenId token : vocabulary->specials) {
      const std::string& text = vocabulary->index.GetDecodedVocab()[raw(token)];
      if (ids.contains(raw(token)) || literals.find(text) != std::string_view::npos) {
        usable.insert(token);
      }
    }
    return usable;
  }

  Grammar compile(const Source& source) {
    switch (source.syntax) {
      case Source::Syntax::json_schema:
        return {vocabulary, compile_schema(source), vocabulary->ordinary};
      case Source::Syntax::regex:
        return {vocabulary, compiler.CompileRegex(plain_regex(source.text)), vocabulary->ordinary};
      case Source::Syntax::ebnf:
        check_rules(source.text, /*is_lark=*/false);
        return {vocabulary, compiler.CompileGrammar(source.text), vocabulary->ordinary};
      case Source::Syntax::lark:
        check_rules(source.text, /*is_lark=*/true);
        return {vocabulary, compiler.CompileLark(source.text), usable_tokens(source.text, {})};
      case Source::Syntax::structural_tag:
        break;
    }
    const PlainTag tag = plain_tag(parse_json(source.text), source.style);
    return {vocabulary, compiler.CompileStructuralTag(tag.json),
            usable_tokens(tag.literals, tag.token_ids)};
  }
};

Compiler::Compiler(const Tokenizer& tokenizer, int vocab_size)
    : parts_(std::make_unique<Parts>(
          Parts{std::make_shared<Vocabulary>(index_vocabulary(tokenizer, vocab_size))})) {}

Compiler::~Compiler() = default;

std::shared_ptr<const Grammar> Compiler::compile(const Source& source) const {
  if (source.text.size() > kMaxSourceBytes) {
    throw Error("The grammar has {} bytes; the limit is {}.", source.text.size(), kMaxSourceBytes);
  }
  if (source.syntax != Source::Syntax::regex && source.text.find('\0') != std::string::npos) {
    throw Error("The grammar has a null character.");
  }
  std::shared_ptr<const Grammar> grammar;
  run_on_large_stack(std::packaged_task<void()>([&] {
    Watch watch;
    try {
      grammar = std::make_shared<Grammar>(parts_->compile(source));
    } catch (const Error&) {
      throw;
    } catch (const std::exception& fault) {
      throw Error("The grammar is not valid: {:.400}", trim(fault.what()));
    }
    if (const std::string_view warning = watch.warning(); !warning.empty()) {
      throw Error("The grammar cannot be kept exactly: {:.400}.",
                  warning.substr(0, warning.find("; ignoring")));
    }
  }));

  Matcher matcher = [&] {
    Watch watch;  // Expanding the first state can take as long as a mask.
    return Matcher(grammar);
  }();
  TokenSet first(parts_->vocabulary->index.GetVocabSize());
  matcher.next_tokens(first);
  if (first.empty() && !matcher.is_complete()) throw Error("The grammar allows no text.");
  return grammar;
}

}  // namespace quire::text::grammar
