// `quire chat` and `quire complete`.

#include <chrono>
#include <csignal>
#include <iostream>

#include "base/strings.h"
#include "cli/api_client.h"
#include "cli/command.h"
#include "cli/flags/values.h"
#include "cli/terminal.h"

namespace quire::cli {
namespace {

using Clock = std::chrono::steady_clock;

// While one exists, Ctrl-C is noted and does not end the process.
class Interrupt {
 public:
  Interrupt() {
    pressed = 0;
    previous_ = std::signal(SIGINT, [](int) { pressed = 1; });
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { std::signal(SIGINT, previous_); }

  static bool happened() { return pressed != 0; }

 private:
  static inline volatile std::sig_atomic_t pressed = 0;
  void (*previous_)(int);
};

// Prints a reply as it arrives.
class ReplyPrinter {
 public:
  void add(std::string_view piece) {
    if (piece.empty()) return;
    if (text_.empty()) first_ = Clock::now();
    text_ += piece;
    print(to_terminal_ ? without_controls(piece, "\n\t") : piece);
  }

  const std::string& text() const { return text_; }

  std::string speed(int tokens) const {
    const std::chrono::duration<double, std::milli> wait = first_ - start_;
    const std::chrono::duration<double> rest = Clock::now() - first_;
    return fmt::format("TTFT: {:.1f} ms, TPS: {:.1f} tokens/s ({} tokens)\n", wait.count(),
                       std::max(tokens - 1, 0) / rest.count(), tokens);
  }

 private:
  bool to_terminal_ = is_terminal(stdout);
  Clock::time_point start_ = Clock::now();
  Clock::time_point first_ = start_;
  std::string text_;
};

// Answers one --quick text, or each line of standard input.
class Conversation : public Command {
 public:
  void run(const Parsed& /*parsed*/) final {
    if (client_.model.empty()) client_.model = client_.first_model();
    if (quick_) {
      answer(*quick_);
    } else if (is_terminal(stdin)) {
      converse();
    } else {
      while (const auto line = read_line("")) answer(*line);
    }
  }

 protected:
  FlagGroup client_group() {
    return {"Client",
            {
                {"--url", any_text(client_.url, "URL"), "The base of the server's API."},
                {"--model-name", any_text(client_.model, "NAME"),
                 "The default is the first model that the server lists."},
                {"--api-key", secret(any_text(client_.api_key, "KEY")), "The server's key.",
                 "OPENAI_API_KEY"},
                {"--quick -q", any_text(quick_, "TEXT"),
                 "Send this one text, print the reply and exit."},
                {"--max-tokens", integer(client_.max_tokens, 1),
                 "The longest reply. The server chooses by default."},
                {"--stats", toggle(client_.counts_tokens),
                 "After each reply, print its speed to standard error."},
            }};
  }

  const ApiClient& client() const { return client_; }

 private:
  virtual std::string_view invitation() const = 0;
  // Streams the reply to `input`, and returns its length in tokens.
  virtual int ask(const std::string& input, const ApiClient::Listener& listener) = 0;
  virtual void remember(const std::string& /*input*/, const std::string& /*reply*/) {}

  // The next line that is not blank.
  static std::optional<std::string> read_line(std::string_view prompt) {
    std::string line;
    while (trim(line).empty()) {
      remark(prompt);
      if (!std::getline(std::cin, line)) return std::nullopt;
    }
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

  // Here a refused or interrupted turn is forgotten, and the conversation goes on.
  void converse() {
    remark(fmt::format("Using model: {}\n{}\n", without_controls(client_.model, ""), invitation()));
    while (const auto line = read_line("> ")) {
      const Interrupt interrupt;
      try {
        answer(*line);
      } catch (const Error& fault) {
        if (!Interrupt::happened()) print_error(fault.what());
      }
    }
    remark("\n");
  }

  void answer(const std::string& input) {
    ReplyPrinter reply;
    int tokens = 0;
    try {
      tokens = ask(input, {[&](std::string_view piece) { reply.add(piece); }, Interrupt::happened});
    } catch (const Error&) {
      if (!reply.text().empty() || Interrupt::happened()) print("\n");
      throw;
    }
    print("\n");
    if (client_.counts_tokens) remark(reply.speed(tokens));
    remember(input, reply.text());
  }

  ApiClient client_;
  std::optional<std::string> quick_;
};

class Chat final : public Conversation {
 public:
  FlagTable flags() override {
    const auto set_system = [this](const std::string& given) { history_ = {{"system", given}}; };
    return {
        client_group(),
        {"Chat", {{"--system-prompt", word("TEXT", "", set_system), "Opens the conversation."}}}};
  }

 private:
  std::string_view invitation() const override {
    return "Please enter a message for the chat model:";
  }

  int ask(const std::string& input, const ApiClient::Listener& listener) override {
    std::vector<Message> messages = history_;
    messages.push_back({"user", input});
    return client().chat(messages, listener);
  }

  void remember(const std::string& input, const std::string& reply) override {
    history_.insert(history_.end(), {{"user", input}, {"assistant", reply}});
  }

  std::vector<Message> history_;
};

class Complete final : public Conversation {
 public:
  FlagTable flags() override { return {client_group()}; }

 private:
  std::string_view invitation() const override { return "Please enter prompt to complete:"; }

  int ask(const std::string& input, const ApiClient::Listener& listener) override {
    return client().complete(input, listener);
  }
};

}  // namespace

std::unique_ptr<Command> make_chat() { return std::make_unique<Chat>(); }

std::unique_ptr<Command> make_complete() { return std::make_unique<Complete>(); }

}  // namespace quire::cli
