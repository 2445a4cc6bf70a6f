#include "text/parsers/parser.h"

#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace quire::text::parsers {
namespace {

using enum Place;

constexpr size_t kMaxLabelBytes = 2 * kMaxNameBytes;

bool is_value(Place place) {
  return place == value || place == string_value || place == json_value;
}

bool is_header(Place place) { return place == header || place == thought_header; }

bool names_arguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

std::optional<Json> try_parse(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void Parser::Joiner::add(std::string_view piece, std::string& out) {
  if (piece.empty()) return;
  if (std::exchange(owes_break, false) && has_text) out += '\n';
  has_text = true;
  out += piece;
}

Parser::Parser(const Syntax& syntax, bool streams)
    : syntax_(&syntax), streams_(streams), place_(syntax.options().first) {}

void Parser::push(std::string_view text, Parsed& out) {
  unread_ += text;
  read(false, out);
  if (streams_ && is_begun()) give_call(out);
}

void Parser::finish(bool cut_off, Parsed& out) {
  if (cut_off && is_begun()) return give_call(out);
  if (cut_off && place_ == after_call) return;  // At most a closing marker was cut.
  if (cut_off && syntax_->has_headers() && place_ != text && place_ != thought) return;
  read(true, out);
  if (place_ == before_arguments && !cut_off) enter(after_call, out);
  if (place_ != after_call) fall_back(out);
  if (place_ == opening || place_ == header) fall_back(out);
}

void Parser::read(bool is_final, Parsed& out) {
  Unread input{unread_, is_final};
  bool goes_on = true;
  while (goes_on && !input.text.empty()) goes_on = step(input, out);
  unread_.erase(0, unread_.size() - input.text.size());
}

// Returns false if it takes more text to go on.
bool Parser::step(Unread& input, Parsed& out) {
  if (place_ == arguments || place_ == member_arguments || place_ == member_value) {
    return read_literal(input, out);
  }
  const Syntax::Match match = syntax_->match(place_, input);
  if (match.undecided) return false;
  match.rule != nullptr ? follow(*match.rule, input, out) : read_byte(input, out);
  return true;
}

void Parser::read_byte(Unread& input, Parsed& out) {
  const char byte = input.text.front();
  switch (place_) {
    case thought:
      reasoning_.add(input.take(1), out.reasoning);
      break;
    case text:
      text_.add(input.take(1), out.text);
      break;
    case name:
      if (!is_name_byte(byte) && !is_space(byte)) return fall_back(out);
      [[fallthrough]];
    case header:
    case thought_header:
    case trailer:
    case member:
    case key:
      if (label_.size() >= kMaxLabelBytes && !utf8::is_continuation(byte)) return fall_back(out);
      label_ += hold(input, 1);
      break;
    case value:
    case string_value:
    case json_value:
      if (types_.only_string()) return append_escaped(draft_.arguments, hold(input, 1));
      value_ += hold(input, 1);
      break;
    default:
      if (!is_space(byte)) return fall_back(out);
      hold(input, 1);
  }
}

bool Parser::read_literal(Unread& input, Parsed& out) {
  using enum LiteralReader::Status;
  const bool is_arguments = place_ != member_value;
  const std::string_view before = input.text;
  const auto status = literal_.read(input, is_arguments ? draft_.arguments : value_);
  held_ += before.substr(0, before.size() - input.text.size());
  if (is_arguments) {
    draft_.has_content = literal_.has_content();
    draft_.has_all_arguments = status == done;
  }
  if (status == fault || (status == done && !is_arguments && !end_member())) {
    fall_back(out);
  } else if (status == done) {
    enter(place_ == arguments ? after_call : member_end, out);
  }
  return status != waiting;
}

std::string_view Parser::hold(Unread& input, size_t bytes) {
  held_ += input.text.substr(0, bytes);
  return input.take(bytes);
}

void Parser::follow(const Rule& rule, Unread& input, Parsed& out) {
  if (!leave_place()) return fall_back(out);
  const size_t bytes = rule.peeks ? 0 : rule.marker.size();
  syntax_->has_headers() ? input.take(bytes) : hold(input, bytes);
  enter(rule.to, out);
}

// Returns false if what was read here rules out a call.
bool Parser::leave_place() {
  if (is_value(place_)) end_value();
  if (place_ == name) return set_name(trim(label_));
  // Giving up early lets an answer in JSON stream.
  if (place_ == member && syntax_->options().calls->unmarked && !draft_.has_all_arguments) {
    return names_arguments(label_) || label_ == "name" || label_ == "type" || label_ == "id";
  }
  return true;
}

void Parser::enter(Place place, Parsed& out) {
  const Place left = std::exchange(place_, place);
  switch (place) {
    case after_call:
      if (left != after_call && !end_call(out)) return fall_back(out);
      [[fallthrough]];
    case thought:
    case opening:
    case text:
      held_.clear();
      break;
    case before_arguments:
      if (syntax_->has_headers()) held_.clear();
      break;
    case header:
      if (left == name || left == trailer) held_.clear();
      draft_ = {};
      reasoning_.owes_break = text_.owes_break = true;
      [[fallthrough]];
    case thought_header:
    case name:
    case trailer:
    case member:
    case key:
      label_.clear();
      break;
    case member_arguments:
      if (!names_arguments(label_) || !draft_.arguments.empty()) place_ = member_value;
      [[fallthrough]];
    case arguments:
    case member_value:
      literal_ =
          LiteralReader(place == arguments ? syntax_->options().calls->notation : Notation::json);
      value_.clear();
      break;
    default:
      if (is_value(place)) begin_value();
  }
}

// No rule leads on from here, so what is held was not what it seemed.
void Parser::fall_back(Parsed& out) {
  if (place_ == start) {
    place_ = opening;
  } else if (place_ == thought_start || place_ == thought) {
    reasoning_.add(std::exchange(held_, {}), out.reasoning);
    place_ = thought;
  } else if (is_header(place_)) {
    give_up_header(out);
  } else if (syntax_->has_headers() && (place_ == name || place_ == trailer)) {
    enter(header, out);
  } else if (draft_.has_all_arguments && end_call(out)) {
    // Only the end of the object around the call is amiss.
    held_.clear();
    place_ = after_call;
  } else {
    if (streams_ && is_begun()) give_call(out);
    draft_ = {};
    text_.add(std::exchange(held_, {}), out.text);
    place_ = text;
  }
}

// The model has left out the marker that ends a header, and gone on to its message.
void Parser::give_up_header(Parsed& out) {
  held_.erase(0, held_.find_first_not_of(" \t\r\n"));
  const std::string message = std::exchange(held_, {});
  place_ = place_ == header ? text : thought;
  place_ == text ? text_.add(message, out.text) : reasoning_.add(message, out.reasoning);
}

bool Parser::set_name(std::string_view name) {
  if (!syntax_->allows_call(name)) return false;
  draft_.name = name;
  return true;
}

// Takes a member of a call's object, other than arguments that are an object themselves.
bool Parser::end_member() {
  const bool is_name = label_ == "name" && draft_.name.empty();
  if (!is_name && !(names_arguments(label_) && draft_.arguments.empty())) return true;
  if (!is_name && value_ == "null") return true;
  const std::optional<Json> json = try_parse(value_);
  if (!json || !json->is_string()) return false;
  const auto& string = json->get_ref<const std::string&>();
  if (is_name) return set_name(string);
  draft_.arguments = trim(string);
  draft_.has_all_arguments = !draft_.arguments.empty();
  return true;
}

void Parser::begin_value() {
  const std::string_view parameter = trim(label_);
  types_ = place_ == value          ? syntax_->types_of(draft_.name, parameter)
           : place_ == string_value ? ValueTypes{ValueTypes::string}
                                    : ValueTypes{ValueTypes::kLiterals};
  draft_.arguments += draft_.arguments.empty() ? "{\"" : ", \"";
  append_escaped(draft_.arguments, parameter);
  draft_.arguments += types_.only_string() ? "\": \"" : "\": ";
  draft_.has_content = true;
  value_.clear();
}

void Parser::end_value() {
  draft_.arguments += types_.only_string() ? "\"" : types_.json_of(value_);
}

// Returns false if the draft is no call.
bool Parser::end_call(Parsed& out) {
  if (draft_.name.empty()) return false;
  std::string whole = draft_.arguments;
  if (!draft_.has_all_arguments) whole += whole.empty() ? "{}" : "}";
  const std::optional<Json> json = try_parse(whole);
  if (!json || !json->is_object()) return false;
  draft_.arguments = std::move(whole);
  give_call(out);
  draft_ = {};
  ++finished_calls_;
  return true;
}

void Parser::give_call(Parsed& out) {
  if (draft_.given == draft_.arguments.size()) return;
  if (draft_.given == 0) {
    out.calls.push_back({given_calls_++, draft_.name});
  } else if (out.calls.empty()) {
    out.calls.push_back({given_calls_ - 1});
  }
  out.calls.back().arguments.append(draft_.arguments, draft_.given);
  draft_.given = draft_.arguments.size();
}

}  // namespace quire::text::parsers
