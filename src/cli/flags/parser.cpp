#include "cli/flags/parser.h"

#include <cctype>

#include "base/environment.h"
#include "cli/flags/assignments.h"
#include "cli/flags/config_file.h"
#include "cli/flags/words.h"
#include "hub/settings.h"

namespace quire::cli {
namespace {

// A negative number is a value, and so is a phrase that starts with a dash.
bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0) &&
         word.substr(0, word.find('=')).find_first_of(" \n") == std::string_view::npos;
}

const Flag* flag_named(const FlagTable& table, std::string_view name) {
  for (const FlagGroup& group : table) {
    for (const Flag& flag : group.flags) {
      if (flag.name() == name) return &flag;
    }
  }
  return nullptr;
}

class CommandLine {
 public:
  CommandLine(const FlagTable& table, std::span<const std::string> arguments)
      : table_(table), model_(flag_named(table, kModelFlag)), rest_(arguments) {
    while (!rest_.empty()) {
      const std::string& word = take();
      if (word == "--" && !flags_ended_) {
        flags_ended_ = true;
      } else if (looks_like_flag(word) && !flags_ended_) {
        read_flag(word);
      } else {
        read_model(word);
      }
    }
  }

  const Assignments& assignments() const { return assignments_; }
  bool model_by_flag() const { return model_by_flag_; }

 private:
  const std::string& take() {
    const std::string& word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  // A word that makes no sense after a secret may be a part of it.
  void refuse_if_after_secret() const {
    if (secret_ == nullptr) return;
    throw UsageError(
        "the word after the value of {0} is not a known flag, and is not shown in case it is "
        "secret; write a value that starts with a dash as {0}=VALUE",
        secret_->name());
  }

  Spelling find(std::string_view spelled) const {
    try {
      return find_flag(table_, spelled);
    } catch (const UsageError&) {
      refuse_if_after_secret();
      throw;
    }
  }

  void read_flag(std::string word) {
    if (word.size() == 3 && word[1] != '-' &&
        std::isdigit(static_cast<unsigned char>(word[2])) != 0) {
      word.insert(2, "=");  // -O3
    }
    const size_t equals = word.find('=');
    const Spelling spelling = find(std::string_view(word).substr(0, equals));
    secret_ = spelling.flag->value.secret ? spelling.flag : nullptr;
    model_by_flag_ |= spelling.flag == model_;
    assignments_.assign(spelling, equals == std::string::npos ? read_values(*spelling.flag)
                                                              : Words{word.substr(equals + 1)});
  }

  Words read_values(const Flag& flag) {
    if (flag.value.shape == Shape::toggle) return {"true"};
    Words words;
    while (!rest_.empty() && !looks_like_flag(rest_.front()) &&
           (words.empty() || flag.value.shape == Shape::words)) {
      words.push_back(take());
    }
    if (words.empty()) throw UsageError("{} needs a value", flag.name());
    return words;
  }

  void read_model(const std::string& word) {
    if (model_ == nullptr || assignments_.find(*model_) != nullptr) {
      refuse_if_after_secret();
      throw UsageError("unexpected argument '{:.100}'", word);
    }
    assignments_.assign({model_}, {word});
    secret_ = nullptr;
  }

  const FlagTable& table_;
  const Flag* model_;
  const Flag* secret_ = nullptr;  // The flag just read, if its value is secret.
  std::span<const std::string> rest_;
  Assignments assignments_;
  bool flags_ended_ = false;
  bool model_by_flag_ = false;
};

Assignments read_config(const FlagTable& table, const Assignments& command_line) {
  const Flag* config = flag_named(table, kConfigFlag);
  const Words* path = config == nullptr ? nullptr : command_line.find(*config);
  return path == nullptr ? Assignments() : read_config_file(table, hub::expand_home(path->front()));
}

void store(const Flag& flag, const std::string& label, const Words& words) {
  try {
    flag.value.store(words);
  } catch (const Error& fault) {
    // Lists are not repeated, because one of them holds API keys.
    const bool quoted = flag.value.shape == Shape::word && !flag.value.secret;
    throw UsageError("{} {}{}", label, quoted ? fmt::format("'{:.100}' ", words.front()) : "",
                     fault.what());
  }
}

}  // namespace

Parsed parse(const FlagTable& table, std::span<const std::string> arguments) {
  const CommandLine command_line(table, arguments);
  const Assignments& typed = command_line.assignments();
  const Assignments config = read_config(table, typed);

  Parsed parsed{.model_by_flag = command_line.model_by_flag()};
  for (const FlagGroup& group : table) {
    for (const Flag& flag : group.flags) {
      const Assignments& source = typed.find(flag) != nullptr ? typed : config;
      if (const Words* words = source.find(flag)) {
        store(flag, source.origin() + std::string(flag.name()), *words);
        if (flag.value.support == Support::ignored) parsed.ignored.emplace_back(flag.name());
      } else if (flag.variable != nullptr) {
        if (const auto value = environment(flag.variable)) store(flag, flag.variable, {*value});
      }
    }
  }
  return parsed;
}

}  // namespace quire::cli
