#include <algorithm>
#include <array>
#include <exception>
#include <new>
#include <set>
#include <span>

#include "base/log.h"
#include "base/version.h"
#include "cli/command.h"
#include "cli/flags/help.h"
#include "cli/flags/words.h"
#include "cli/terminal.h"
#include "serving/ranks/setup.h"

namespace quire::cli {
namespace {

using Arguments = std::span<const std::string>;

struct Entry {
  std::string_view name;
  std::string_view operands;
  std::string_view summary;
  std::unique_ptr<Command> (*make)();
};

constexpr auto kCommands = std::to_array<Entry>({
    {"serve", "MODEL ", "Serve a model over the OpenAI API", make_serve},
    {"chat", "", "Chat with a running server", make_chat},
    {"complete", "", "Have a running server continue texts", make_complete},
    {"run-batch", "-i FILE -o FILE --model MODEL ", "Answer a file of requests", make_run_batch},
    {"bench serve", "", "Time a running server under load", make_bench_serve},
    {"bench ops", "--model MODEL ", "Time each op of a step beside its limit", make_bench_ops},
    {"bench latency", "--model MODEL ", "Time one batch of requests", make_bench_latency},
    {"bench throughput", "--model MODEL ", "Time many requests at once", make_bench_throughput},
});

std::string overview() {
  std::string text = "Usage: quire COMMAND [FLAGS]\n\nCommands:\n";
  for (const Entry& entry : kCommands)
    text += fmt::format("  {:<20}{}\n", entry.name, entry.summary);
  return text +
         "\n'quire COMMAND --help' lists a command's flags, and --help=WORD searches them.\n"
         "'quire --version' prints the version.\n";
}

// The tables of docs/cli.md. A group that commands share appears once.
std::string reference() {
  std::string text;
  std::set<std::string_view> described;
  for (const Entry& entry : kCommands) {
    text += fmt::format("\n## Flags of `quire {}`\n", entry.name);
    Words shared;
    const std::unique_ptr<Command> command = entry.make();
    for (const FlagGroup& group : command->flags()) {
      if (described.insert(group.title).second) {
        text += help_markdown(group);
      } else {
        shared.emplace_back(group.title);
      }
    }
    if (!shared.empty()) text += fmt::format("\nAlso, from above: {}.\n", join(shared, "; "));
  }
  return text;
}

// If the arguments ask for help, the word to search for.
std::optional<std::string> help_keyword(Arguments arguments) {
  for (const std::string& word : arguments) {
    if (word == "--") break;
    if (word == "-h" || word == "--help" || word == "--help=all") return "";
    if (word.starts_with("--help=")) return word.substr(word.find('=') + 1);
  }
  return std::nullopt;
}

void run_command(const Entry& entry, Arguments arguments) {
  const std::unique_ptr<Command> command = entry.make();
  const FlagTable table = command->flags();
  if (const auto keyword = help_keyword(arguments)) {
    const std::string flags = help_text(table, *keyword);
    if (flags.empty()) throw UsageError("no flag of '{}' matches '{}'", entry.name, *keyword);
    print(fmt::format("Usage: quire {} {}[FLAGS]\n\n{}. A switch --x also has the form --no-x.\n{}",
                      entry.name, entry.operands, entry.summary, flags));
    return;
  }
  const Parsed parsed = parse(table, arguments);
  if (!parsed.ignored.empty()) log::info("No effect in Quire: {}", join(parsed.ignored, ", "));
  command->run(parsed);
}

[[noreturn]] void refuse_command(const std::string& name) {
  Words known;
  for (const Entry& entry : kCommands) known.emplace_back(entry.name);
  const std::string suggestion = suggest(name, known);
  throw UsageError("{}{}",
                   name.empty() ? "name a command" : fmt::format("unknown command '{:.100}'", name),
                   suggestion.empty() ? "; there are " + join(known, ", ") : suggestion);
}

void run(Arguments arguments) {
  const size_t words =
      std::min<size_t>(arguments.size(), !arguments.empty() && arguments[0] == "bench" ? 2 : 1);
  const std::string name = join(arguments.first(words), " ");
  if (const auto* entry = std::ranges::find(kCommands, name, &Entry::name);
      entry != kCommands.end()) {
    run_command(*entry, arguments.subspan(words));
  } else if (name == cluster::kRankCommand) {
    serving::run_rank();
  } else if (name == "--version" || name == "-v") {
    print(fmt::format("{}\n", version()));
  } else if (name == "--help=markdown") {
    print(reference());
  } else if (name == "help" || help_keyword(arguments.first(words))) {
    print(overview());
  } else {
    refuse_command(name);
  }
}

}  // namespace
}  // namespace quire::cli

int main(int argc, char** argv) {
  using namespace quire::cli;
  try {
    run(Words(argv + 1, argv + argc));
    return 0;
  } catch (const UsageError& fault) {
    print_error(fault.what());
    return 2;
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& fault) {
    print_error(fault.what());
  }
  return 1;
}
