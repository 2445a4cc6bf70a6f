#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "text/grammar/grammar.h"

namespace quire::text::grammar {

// Compiles grammars and keeps those last used. Any number of threads may use it, and those that
// want the same grammar at once share one compilation.
class Cache {
 public:
  struct Limits {
    size_t grammars = 256;
    size_t bytes = size_t{512} << 20;
  };

  // The tokenizer outlives this. Nothing is done with it until the first grammar is wanted.
  Cache(const Tokenizer& tokenizer, int vocab_size, Limits limits);

  // Whether get() would return at once.
  bool has(const Source& source) const;

  // Throws an Error that says what is wrong with the source.
  std::shared_ptr<const Grammar> get(const Source& source);

 private:
  // A refusal is kept too, as it can take as long to reach as a grammar.
  struct Outcome {
    std::shared_ptr<const Grammar> grammar;
    std::string refusal;

    std::shared_ptr<const Grammar> value() const;
  };

  struct Entry {
    std::shared_future<Outcome> outcome;
    bool ready = false;
    uint64_t last_use = 0;
  };

  Outcome compile(const Source& source);
  void evict();

  const Tokenizer& tokenizer_;
  int vocab_size_;
  Limits limits_;
  std::once_flag indexed_;
  std::optional<Compiler> compiler_;

  mutable std::mutex mutex_;
  std::map<Source, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace quire::text::grammar
