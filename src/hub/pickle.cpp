#include "hub/pickle.h"

#include <utility>

#include "base/error.h"

namespace quire::hub {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;

// A tensor takes about 32 instructions. None makes more than one object, so these bound the memory.
constexpr uint64_t kMaxInstructions = 1 << 21;
constexpr uint64_t kMaxTextBytes = 32 << 20;
constexpr size_t kMaxGlobalBytes = 200;

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

class Machine {
 public:
  Machine(Cursor& cursor, Pickle::GlobalFilter allowed, std::deque<Object>& objects)
      : cursor_(cursor), allowed_(allowed), objects_(objects) {}

  const Object* run() {
    for (uint64_t count = 0; count < kMaxInstructions; ++count) {
      position_ = cursor_.position();
      const auto opcode = static_cast<Opcode>(cursor_.number(1));
      if (opcode == Opcode::stop) return pop();
      step(opcode);
    }
    throw Error("its pickle has over {} instructions", kMaxInstructions);
  }

 private:
  using Items = std::vector<const Object*>;

  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        return require(cursor_.number(1) <= 5, "the protocol is unknown");
      case Opcode::frame:
        return void(cursor_.skip(8));
      case Opcode::mark:
        return marks_.push_back(stack_.size());

      case Opcode::none:
        return push({Kind::none});
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push({Kind::integer, opcode == Opcode::newtrue ? 1 : 0});
      case Opcode::binint1:
        return push({Kind::integer, static_cast<int64_t>(cursor_.number(1))});
      case Opcode::binint2:
        return push({Kind::integer, static_cast<int64_t>(cursor_.number(2))});
      case Opcode::binint:
        return push_signed(4);
      case Opcode::long1:
        return push_signed(cursor_.number(1));
      case Opcode::binfloat:
        return push_text(Kind::number, 8);
      case Opcode::short_binbytes:
      case Opcode::short_binstring:
      case Opcode::short_binunicode:
        return push_text(Kind::string, cursor_.number(1));
      case Opcode::binbytes:
      case Opcode::binstring:
      case Opcode::binunicode:
        return push_text(Kind::string, cursor_.number(4));

      case Opcode::empty_list:
      case Opcode::empty_tuple:
        return push({Kind::sequence});
      case Opcode::tuple1:
        return push({.kind = Kind::sequence, .items = pop_items(1)});
      case Opcode::tuple2:
        return push({.kind = Kind::sequence, .items = pop_items(2)});
      case Opcode::tuple3:
        return push({.kind = Kind::sequence, .items = pop_items(3)});
      case Opcode::tuple:
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::append:
        return append(pop_items(1));
      case Opcode::appends:
        return append(pop_to_mark());
      case Opcode::empty_dict:
        return push({Kind::dict});
      case Opcode::setitem:
        return set_items(pop_items(2));
      case Opcode::setitems:
        return set_items(pop_to_mark());

      case Opcode::binput:
        return remember(cursor_.number(1));
      case Opcode::long_binput:
        return remember(cursor_.number(4));
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binget:
        return recall(cursor_.number(1));
      case Opcode::long_binget:
        return recall(cursor_.number(4));

      case Opcode::global: {
        const std::string module = read_line();
        return push_global(module, read_line());
      }
      case Opcode::stack_global: {
        const Items parts = pop_items(2);
        return push_global(parts[0]->text, parts[1]->text);
      }
      case Opcode::reduce:
        return push_call(pop_items(2));
      case Opcode::build:
        pop();  // Such as _metadata. The state of another class could change its meaning.
        return require(top().kind == Kind::call && top().text == "collections.OrderedDict",
                       "only an OrderedDict may have attributes");
      case Opcode::binpersid:
        return push({.kind = Kind::persistent, .argument = pop()});
      default:
        throw Error("its pickle has instruction {:#04x} at byte {}, which no state dict needs",
                    static_cast<int>(opcode), position_);
    }
  }

  void require(bool condition, std::string_view fault) const {
    if (!condition) throw Error("its pickle is damaged at byte {}: {}", position_, fault);
  }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

  void push_signed(uint64_t size) {
    if (size > 8) return push_text(Kind::number, size);
    if (size == 0) return push({Kind::integer});
    const uint64_t spare_bits = 64 - 8 * size;
    push({Kind::integer, static_cast<int64_t>(cursor_.number(size) << spare_bits) >> spare_bits});
  }

  void push_text(Kind kind, uint64_t size) {
    text_bytes_ += size;
    require(text_bytes_ <= kMaxTextBytes, "it has too much text");
    push({.kind = kind, .text = std::string(cursor_.bytes(size))});
  }

  std::string read_line() {
    std::string line;
    for (char c = 0; (c = cursor_.bytes(1)[0]) != '\n'; line += c) {
      require(line.size() < kMaxGlobalBytes, "a name is too long");
    }
    return line;
  }

  void push_global(const std::string& module, const std::string& name) {
    std::string whole = module + "." + name;
    if (!allowed_(whole)) {
      throw Error("its pickle asks for {}, but Quire runs no code and reads only plain tensors",
                  printable(whole));
    }
    push({.kind = Kind::global, .text = std::move(whole)});
  }

  void push_call(const Items& parts) {
    require(parts[0]->kind == Kind::global && parts[1]->kind == Kind::sequence,
            "this is not a function and its arguments");
    push({.kind = Kind::call, .text = parts[0]->text, .argument = parts[1]});
  }

  // What lies below the last mark is out of reach until the mark is taken.
  void require_depth(size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()), "a value is missing");
  }

  Object& top() const {
    require_depth(1);
    return *stack_.back();
  }

  Items pop_items(size_t count) {
    require_depth(count);
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  const Object* pop() { return pop_items(1)[0]; }

  Items pop_to_mark() {
    require(!marks_.empty(), "a mark is missing");
    Items items = pop_items(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void append(const Items& items) {
    Object& list = top();
    require(list.kind == Kind::sequence, "this is not a list");
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_items(const Items& items) {
    Object& dict = top();
    require(dict.kind == Kind::dict || dict.kind == Kind::call, "this is not a dict");
    require(items.size() % 2 == 0, "a key has no value");
    dict.items.insert(dict.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t index) {
    require(index < kMaxInstructions, "an object's number is too large");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &top();
  }

  void recall(uint64_t index) {
    require(index < memo_.size() && memo_[index] != nullptr, "no object has this number");
    stack_.push_back(memo_[index]);
  }

  Cursor& cursor_;
  Pickle::GlobalFilter allowed_;
  std::deque<Object>& objects_;

  uint64_t position_ = 0;  // Of the current instruction.
  uint64_t text_bytes_ = 0;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::vector<Object*> memo_;
};

}  // namespace

Pickle::Pickle(Cursor& cursor, GlobalFilter allowed)
    : root_(Machine(cursor, allowed, objects_).run()) {}

}  // namespace quire::hub
