#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "hub/weight_file.h"

namespace quire::hub {

// One of Python's pickles, as inert data. Where Python would import a name or call a function,
// this only notes that. Objects may form cycles. Errors do not name the file.
class Pickle {
 public:
  enum class Kind {
    none,
    integer,   // Or a bool.
    number,    // A float or a huge integer. `text` has its bytes.
    string,    // Or bytes.
    sequence,  // A tuple or a list.
    dict,      // `items` has keys and values in turn.
    global,    // `text` is its module, a dot and its name.
    call,      // Of the global `text`. `items` has what was then set in the result, as for a dict.
    persistent,  // Refers to something outside the pickle, which `argument` identifies.
  };

  struct Object {
    Kind kind;
    int64_t integer = 0;
    std::string text;
    std::vector<const Object*> items;
    const Object* argument = nullptr;  // Of a call, the sequence of them all.
  };

  using GlobalFilter = bool (*)(std::string_view name);

  // Reads one pickle of protocol 2 to 5, and refuses a global that is not `allowed`. The
  // attributes of an OrderedDict are dropped.
  Pickle(Cursor& cursor, GlobalFilter allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Object& root() const { return *root_; }
  const std::deque<Object>& objects() const { return objects_; }

 private:
  std::deque<Object> objects_;
  const Object* root_;
};

}  // namespace quire::hub
