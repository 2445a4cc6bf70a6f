#include "serving/constraints.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "serving/output_form.h"
#include "serving/parsing.h"
#include "serving/planner.h"
#include "text/grammar/cache.h"

namespace quire::serving {
namespace {

using text::grammar::Source;
using text::grammar::TokenSet;

// What allowed_tokens and bad_words forbid.
struct Bans {
  TokenSet allowed;                           // Wherever the output stands.
  std::vector<std::vector<TokenId>> phrases;  // The last token of each may not follow the rest.
};

// One choice's whole constraint.
class ChoiceConstraint final : public engine::Constraint {
 public:
  ChoiceConstraint(std::shared_ptr<const Bans> bans, std::shared_ptr<const OutputForm::Plan> plan)
      : bans_(std::move(bans)) {
    if (plan) form_.emplace(std::move(plan));
  }

  void restrict(std::span<uint32_t> mask) override {
    bans_->allowed.restrict(mask);
    for (const std::vector<TokenId>& phrase : bans_->phrases) {
      if (output_.size() + 1 >= phrase.size() &&
          std::equal(phrase.rbegin() + 1, phrase.rend(), output_.rbegin())) {
        TokenSet::erase(mask, phrase.back());
      }
    }
    if (form_) form_->restrict(mask);
  }

  void accept(TokenId token) override {
    if (!bans_->phrases.empty()) output_.push_back(token);
    if (form_) form_->accept(token);
  }

  void mark() override {
    marked_ = output_.size();
    if (form_) form_->mark();
  }

  void rewind() override {
    output_.resize(marked_);
    if (form_) form_->rewind();
  }

 private:
  std::shared_ptr<const Bans> bans_;
  std::optional<OutputForm> form_;
  std::vector<TokenId> output_;
  size_t marked_ = 0;
};

Source source_of(const Structure& structure, const StructureOptions& options) {
  const text::grammar::JsonStyle style{
      .compact = structure.compact || options.compact,
      .closed_objects = structure.closed_objects || options.closed_objects,
      .whitespace_pattern = structure.whitespace_pattern};
  switch (structure.kind) {
    case Structure::Kind::json_schema:
      return {Source::Syntax::json_schema, structure.source, style};
    case Structure::Kind::json_object:
      return {Source::Syntax::json_schema, R"({"type":"object"})", style};
    case Structure::Kind::regex:
      return {Source::Syntax::regex, structure.source};
    case Structure::Kind::choice:
      return text::grammar::one_of(structure.choices);
    case Structure::Kind::grammar:
      return text::grammar::from_rules(structure.source);
    case Structure::Kind::structural_tag:
      break;
  }
  return {Source::Syntax::structural_tag, structure.source, style};
}

// Tokens for exactly this text. Some tokenizers would put a space before it, and then the longest
// token that fits is taken each time.
std::vector<TokenId> spell(const text::Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> tokens = tokenizer.encode(text, false);
  std::string spelled;
  for (const TokenId token : tokens) spelled += tokenizer.bytes(token);
  if (spelled == text) return tokens;

  tokens.clear();
  while (!text.empty()) {
    std::string_view longest;
    tokens.emplace_back();
    for (int id = 0; id < tokenizer.size(); ++id) {
      const std::string_view bytes = tokenizer.bytes(TokenId{id});
      if (bytes.size() < longest.size() || !text.starts_with(bytes)) continue;
      longest = bytes;
      tokens.back() = TokenId{id};
    }
    if (longest.empty()) throw RequestError("reasoning", "No token spells the reasoning marker.");
    text.remove_prefix(longest.size());
  }
  return tokens;
}

// The form and the parser must agree on where reasoning begins and ends.
OtherMarkers other_markers(const text::parsers::Syntax::Options& syntax, std::string_view end) {
  using text::parsers::Place;
  OtherMarkers markers;
  if (syntax.reasoning == nullptr) return markers;
  for (const text::parsers::Rule& rule : syntax.reasoning->rules) {
    if (rule.from == Place::start && rule.to == Place::thought)
      markers.starts.push_back(rule.marker);
    if (rule.from == Place::thought) markers.ends.push_back(rule.marker);
  }
  // Otherwise a call may come instead, and the grammar has the headers of both.
  const std::string_view answer_start = syntax.reasoning->answer_start;
  if (end.ends_with(answer_start)) markers.answer_start = answer_start;
  const std::string_view call_start = syntax.reasoning->call_start;
  if (syntax.call_ends_reasoning) {
    if (!call_start.empty()) markers.ends.push_back(call_start);
  } else if (syntax.calls != nullptr) {
    markers.barred = call_start;
  }
  return markers;
}

bool has_budget(const Request& request) { return request.reasoning && request.reasoning->budget; }

const char* ban_field(const Request& request) {
  return request.allowed_tokens ? "allowed_tokens" : "bad_words";
}

}  // namespace

struct Constraints::Parts {
  const text::Tokenizer* tokenizer = nullptr;
  int vocab_size = 0;
  std::vector<TokenId> eos_tokens;
  StructureOptions options;
  std::optional<text::grammar::Cache> grammars;

  const text::Tokenizer& tokenizer_for(const std::string& field) const {
    if (tokenizer != nullptr) return *tokenizer;
    throw RequestError(field, "{} needs a tokenizer, and this server has none.", field);
  }

  std::vector<TokenId> stop_tokens(const Request& request) const {
    std::vector<TokenId> tokens = request.stop_tokens;
    tokens.insert(tokens.end(), eos_tokens.begin(), eos_tokens.end());
    return tokens;
  }

  Bans bans(const Request& request) const {
    Bans result{TokenSet::all(vocab_size)};
    if (request.allowed_tokens) {
      check_tokens(*request.allowed_tokens, vocab_size, "allowed_tokens");
      result.allowed.clear();
      for (const TokenId token : *request.allowed_tokens) result.allowed.insert(token);
    }
    for (const std::string& given : request.bad_words) {
      if (trim(given).empty()) throw RequestError("bad_words", "A bad word cannot be blank.");
      const std::string word = given.substr(given.find_first_not_of(" \t\r\n"));
      for (const std::string& text : {word, " " + word}) {
        std::vector<TokenId> phrase = tokenizer_for("bad_words").encode(text, false);
        check_tokens(phrase, vocab_size, "bad_words");
        if (phrase.size() == 1) result.allowed.erase(phrase[0]);
        if (phrase.size() > 1) result.phrases.push_back(std::move(phrase));
      }
    }
    return result;
  }

  std::shared_ptr<const text::grammar::Grammar> grammar(const Structure& structure) {
    tokenizer_for(structure.field);
    if (eos_tokens.empty()) {
      throw RequestError(structure.field, "This model has no EOS token to end a structure with.");
    }
    try {
      return grammars->get(source_of(structure, options));
    } catch (const Error& fault) {
      throw RequestError(structure.field, "{}", fault.what());
    }
  }

  std::shared_ptr<const OutputForm::Plan> form(const Request& request) {
    if (!request.structure && !has_budget(request)) return nullptr;
    OutputForm::Plan plan{.tokenizer = tokenizer,
                          .vocab_size = vocab_size,
                          .stop_tokens = stop_tokens(request),
                          .min_tokens = request.min_tokens};
    if (request.structure) plan.grammar = grammar(*request.structure);
    if (request.structure && options.in_reasoning) {
      if (has_budget(request)) {
        throw RequestError("thinking_token_budget",
                           "There can be no budget where a structure covers the reasoning too.");
      }
    } else if (request.reasoning) {
      plan.reasoning = request.reasoning;
      plan.start_marker = spell(tokenizer_for("reasoning"), request.reasoning->start);
      plan.end_marker = spell(*tokenizer, request.reasoning->end);
      if (request.parsing) {
        plan.other_markers =
            other_markers(request.parsing->syntax.options(), request.reasoning->end);
      }
      plan.barred_marker = spell(*tokenizer, plan.other_markers.barred);
      check_tokens(plan.barred_marker, vocab_size, "reasoning");
      check_tokens(plan.start_marker, vocab_size, "reasoning");
      check_tokens(plan.end_marker, vocab_size, "reasoning");
    }
    return std::make_shared<OutputForm::Plan>(std::move(plan));
  }

  // Refuses the dead ends that can be seen ahead.
  void check_way_out(const Request& request, const Bans& bans,
                     const std::shared_ptr<const OutputForm::Plan>& plan) const {
    const char* field = ban_field(request);
    const auto is_allowed = [&](TokenId token) { return bans.allowed.has(token); };
    TokenSet first = bans.allowed;
    if (request.structure) {
      if (std::ranges::none_of(plan->stop_tokens, is_allowed)) {
        throw RequestError(field, "No EOS or stop token is left to end the structure.");
      }
      OutputForm(plan).restrict(first.words());
    } else if (request.min_tokens > 0) {
      for (const TokenId stop : stop_tokens(request)) first.erase(stop);
    }
    if (first.empty()) throw RequestError(field, "No token is left to begin with.");
    if (has_budget(request) && !std::ranges::all_of(plan->end_marker, is_allowed)) {
      throw RequestError(field, "The marker that ends reasoning at its budget is not allowed.");
    }
  }
};

Constraints::Constraints(const text::Tokenizer* tokenizer, int vocab_size,
                         std::vector<TokenId> eos_tokens, StructureOptions options)
    : parts_(std::make_unique<Parts>()) {
  parts_->tokenizer = tokenizer;
  parts_->vocab_size = vocab_size;
  parts_->eos_tokens = std::move(eos_tokens);
  parts_->options = options;
  if (tokenizer != nullptr) {
    parts_->grammars.emplace(*tokenizer, vocab_size, text::grammar::Cache::Limits());
  }
}

Constraints::~Constraints() = default;

std::optional<size_t> Constraints::pending_grammar(const Request& request) const {
  if (!request.structure || !parts_->grammars) return std::nullopt;
  const Source source = source_of(*request.structure, parts_->options);
  if (parts_->grammars->has(source)) return std::nullopt;
  return std::hash<std::string>()(source.text);
}

Constraints::Maker Constraints::compile(const Request& request) const {
  const bool has_bans = request.allowed_tokens || !request.bad_words.empty();
  if (!has_bans && !request.structure && !has_budget(request)) return {};
  auto bans = std::make_shared<const Bans>(parts_->bans(request));
  auto plan = parts_->form(request);
  if (has_bans) parts_->check_way_out(request, *bans, plan);
  return [bans = std::move(bans), plan = std::move(plan)] {
    return std::make_shared<ChoiceConstraint>(bans, plan);
  };
}

}  // namespace quire::serving
