#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/parsers/literal_reader.h"
#include "text/parsers/syntax.h"

namespace quire::text::parsers {

// A stretch of one call. Calls come one after another, numbered from 0.
struct CallPiece {
  int index = 0;
  std::string name;  // In the call's first stretch only.
  std::string arguments;

  bool operator==(const CallPiece&) const = default;
};

// What the parser has settled. Text that ends with a whole character yields only such text.
struct Parsed {
  std::string reasoning;
  std::string text;
  std::vector<CallPiece> calls;

  bool operator==(const Parsed&) const = default;
};

// Takes a model's output apart as it arrives. It reads each byte once, and decides nothing that
// later text could change, so the result does not depend on how the output is split.
//
// What looks like a call and proves not to be one is text. With `streams`, a call is given out from
// its first argument on, so one that goes wrong later is left unfinished, besides being text.
class Parser {
 public:
  // `syntax` must outlive it.
  Parser(const Syntax& syntax, bool streams);

  // Both add to `out`. A call that is `cut_off` is given out as far as it goes.
  void push(std::string_view text, Parsed& out);
  void finish(bool cut_off, Parsed& out);

  bool is_reasoning() const { return place_ == Place::thought; }
  int finished_calls() const { return finished_calls_; }

 private:
  // The call that is being read.
  struct Draft {
    std::string name;
    std::string arguments;  // As JSON.
    bool has_content = false;
    bool has_all_arguments = false;
    size_t given = 0;  // How much of the arguments is given out.
  };

  // Keeps the messages of one kind on lines of their own.
  struct Joiner {
    bool has_text = false;
    bool owes_break = false;

    void add(std::string_view piece, std::string& out);
  };

  void read(bool is_final, Parsed& out);
  bool step(Unread& input, Parsed& out);
  void read_byte(Unread& input, Parsed& out);
  bool read_literal(Unread& input, Parsed& out);
  std::string_view hold(Unread& input, size_t bytes);

  void follow(const Rule& rule, Unread& input, Parsed& out);
  bool leave_place();
  void enter(Place place, Parsed& out);
  void fall_back(Parsed& out);
  void give_up_header(Parsed& out);

  bool set_name(std::string_view name);
  bool end_member();
  void begin_value();
  void end_value();

  bool is_begun() const { return !draft_.name.empty() && draft_.has_content; }
  bool end_call(Parsed& out);
  void give_call(Parsed& out);

  const Syntax* syntax_;
  bool streams_;
  Place place_;
  std::string unread_;  // At most the start of a marker, between pushes.
  std::string held_;    // Read, and to become text unless it proves to be markup or a call.
  std::string label_;   // The name, key or header that is being read.
  std::string value_;   // One that can be judged only when it is whole.
  ValueTypes types_;    // Of that value.
  LiteralReader literal_;
  Draft draft_;
  Joiner reasoning_;
  Joiner text_;
  int given_calls_ = 0;
  int finished_calls_ = 0;
};

}  // namespace quire::text::parsers
