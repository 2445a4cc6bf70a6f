#include "server/batch/run.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "server/batch/format.h"
#include "server/batch/window.h"
#include "server/workers.h"

namespace quire::server::batch {
namespace {

using serving::Clock;

constexpr std::chrono::seconds kProgressInterval{5};

// For the end of a line that is being written. A pipe that nobody reads would never take it.
constexpr std::chrono::seconds kInterruptGrace{2};

// A step's worth of choices waits behind those that run, so that no place stays empty.
constexpr int kWindowSteps = 2;
constexpr int kMinWindowChoices = 64;

// What the thread that waits for signals may see.
struct Written {
  std::timed_mutex writing;
  std::atomic<int64_t> results = 0;
};

void exit_on_signals(std::shared_ptr<Written> written) {
  std::signal(SIGPIPE, SIG_IGN);  // Both become errors of the write.
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, written = std::move(written)] {
    int received = 0;
    sigwait(&signals, &received);
    const std::unique_lock lock(written->writing,
                                std::chrono::system_clock::now() + kInterruptGrace);
    log::error("Stopped by {} after {} results{}", received == SIGINT ? "SIGINT" : "SIGTERM",
               written->results.load(), lock ? "" : ", and perhaps part of another");
    std::_Exit(128 + received);
  }).detach();
}

class Progress {
 public:
  explicit Progress(std::optional<uint64_t> file_bytes) : file_bytes_(file_bytes) {}

  Clock::time_point next_report() const { return next_report_; }

  void count(const OpenLine& line, int status) {
    ++results_;
    if (status != 200) ++errors_;
    bytes_ += line.file_bytes;
  }

  void report_if_due() {
    if (Clock::now() < next_report_) return;
    next_report_ = Clock::now() + kProgressInterval;
    log::info("Running: {}{}", tally(), outlook());
  }

  void report_end() const {
    log::write(errors_ > 0 ? log::Level::warning : log::Level::info, "Finished: " + tally());
  }

 private:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  std::string tally() const {
    return fmt::format("{} answered and {} failed in {:.1f} s", results_ - errors_, errors_,
                       seconds());
  }

  std::string outlook() const {
    if (bytes_ == 0 || bytes_ > file_bytes_.value_or(0)) return "";
    const double share = static_cast<double>(bytes_) / static_cast<double>(*file_bytes_);
    return fmt::format("; {}% of the input, about {:.0f} s left", 100 * bytes_ / *file_bytes_,
                       seconds() * (1 - share) / share);
  }

  std::optional<uint64_t> file_bytes_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_report_ = start_ + kProgressInterval;
  int64_t results_ = 0;
  int64_t errors_ = 0;
  uint64_t bytes_ = 0;
};

// The route runs on this thread, so that lines reach the model, and draw their seeds, in order.
void submit(const Context& context, const Line& line, Order order, Window& window) {
  const auto exchange = std::make_shared<http::Exchange>(
      http::Request{.method = "POST",
                    .path = order.problem ? "" : std::string(order.route->path),
                    .body = std::move(order.body),
                    .arrival = Clock::now()},
      [&window, number = line.number] { window.mark_answered(number); });
  window.add(line.number, {std::move(order.custom_id), exchange, line.file_bytes, order.choices});
  if (order.problem) return refuse(*exchange, *order.problem);
  answer_or_refuse(*exchange, [&] { order.route->answer(context, exchange); });
}

void read_lines(const Context& context, Input& input, Window& window) {
  try {
    const std::vector<Route> routes = all_routes(context);
    while (const std::optional<Line> line = input.next())
      submit(context, *line, read_order(*line, routes), window);
    window.close(nullptr);
  } catch (...) {
    window.close(std::current_exception());
  }
}

// Such as a transcript in subtitles.
bool is_plain_text(const http::Exchange::Head& head) {
  return std::ranges::any_of(head.headers, [](const auto& header) {
    return header.first == "Content-Type" && header.second.starts_with("text/");
  });
}

void write_results(const serving::Service& service, Window& window, Output& output,
                   Written& written, Progress progress) {
  for (std::string answer; !window.drained(); progress.report_if_due()) {
    const std::optional<OpenLine> line = window.take(progress.next_report());
    if (!line) continue;
    if (const auto reason = service.failure()) throw Error("the engine has failed: {}", *reason);
    const http::Exchange::Head head = *line->exchange->take(answer).head;
    const int status = head.status;
    if (is_plain_text(head)) answer = dump_json(answer);
    line->exchange->close();
    const std::scoped_lock lock(written.writing);
    output.write(result_line(line->custom_id, status, answer));
    ++written.results;
    progress.count(*line, status);
  }
  progress.report_end();
}

}  // namespace

void run(const Paths& paths, serving::Options serving_options, Options options) {
  const auto written = std::make_shared<Written>();
  exit_on_signals(written);
  Input input(paths.input);
  Output output(paths.output, input);

  const std::string& model = serving_options.engine.model.name;
  if (options.model_names.empty()) options.model_names = {model};
  serving_options.queue = {.sequences = 0, .prompt_tokens = 0};  // The window is the bound.
  serving::Service service(serving_options);
  output.clear();

  Lanes lanes;
  const Context context{.service = service,
                        .lanes = lanes,
                        .metrics = nullptr,
                        .options = std::move(options),
                        .model_root = model,
                        .started = std::time(nullptr)};
  Window window(std::max(kMinWindowChoices, kWindowSteps * service.model().scheduler.limits.rows));
  const Progress progress(input.size());
  std::thread([&] { read_lines(context, input, window); }).detach();
  try {
    write_results(service, window, output, *written, progress);
  } catch (const std::exception& fault) {
    log::error("Stopped after {} results: {}", written->results.load(), fault.what());
    std::_Exit(EXIT_FAILURE);
  }
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace quire::server::batch
