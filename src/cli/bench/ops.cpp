#include <algorithm>
#include <chrono>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "cli/bench/bench_command.h"
#include "cli/bench/statistics.h"
#include "cli/bench/uniform_step.h"
#include "cli/flags/values.h"
#include "cli/terminal.h"
#include "program/cost.h"

namespace quire::cli {
namespace bench {
namespace {

struct Peaks {
  double bandwidth;
  std::optional<double> arithmetic;

  double least_seconds(Cost cost) const {
    return std::max(cost.bytes / bandwidth, arithmetic ? cost.operations / *arithmetic : 0);
  }
};

// The ops of all layers that have one name.
struct Row {
  std::string name;
  int count = 0;
  double seconds = 0;
  Cost cost;
  int experts = 0;  // The distinct ones that each layer used, summed.
};

// "q_proj" for "model.layers.0.self_attn.q_proj.weight".
std::string_view module_name(std::string_view weight) {
  weight = weight.substr(0, weight.rfind('.'));
  return weight.substr(weight.rfind('.') + 1);
}

std::string name_of(const Program& program, const Op& op) {
  return std::visit(Overloaded{
                        [](const op::Embed&) { return std::string("embed"); },
                        [](const op::Normalize&) { return std::string("norm"); },
                        [](const op::Activate&) { return std::string("activate"); },
                        [](const op::Slice&) { return std::string("slice"); },
                        [](const op::Join&) { return std::string("join"); },
                        [](const op::HeadLinear&) { return std::string("linear by head"); },
                        [](const op::Mixture&) { return std::string("experts"); },
                        [](const op::Convolve&) { return std::string("convolve"); },
                        [](const op::Scan&) { return std::string("scan"); },
                        [](const op::Add&) { return std::string("add"); },
                        [](const op::Attention&) { return std::string("attention"); },
                        [](const op::SelectOutputs&) { return std::string("select"); },
                        [](const op::Splice&) { return std::string("splice"); },
                        [](const op::CrossAttention&) { return std::string("cross-attention"); },
                        [](const op::Input&) { return std::string("input"); },
                        [](const op::EmbedGrid&) { return std::string("embed grid"); },
                        [](const op::Unfold&) { return std::string("unfold"); },
                        [](const op::Merge&) { return std::string("merge"); },
                        [](const op::Reduce&) { return std::string("reduce"); },
                        [](const op::Gather&) { return std::string("gather"); },
                        [&](const op::Linear& linear) {
                          if (linear.out == program.result) return std::string("head");
                          std::vector<std::string_view> names;
                          names.reserve(linear.projections.size());
                          for (const op::Projection& projection : linear.projections) {
                            names.push_back(module_name(program[projection.weight].name));
                          }
                          return fmt::format("{}", fmt::join(names, "+"));
                        },
                    },
                    op);
}

std::vector<Row> gather(const serving::LoadedModel& model, const Step& step,
                        const std::vector<double>& seconds) {
  const Program& program = model.program;
  const std::vector<int> used = model.executable().experts_used();
  auto next_used = used.begin();
  std::vector<Row> rows;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const std::string name = name_of(program, program.ops[i]);
    auto row = std::ranges::find(rows, name, &Row::name);
    if (row == rows.end()) row = rows.insert(row, {name});
    ++row->count;
    row->seconds += seconds[i];
    const int experts = std::holds_alternative<op::Mixture>(program.ops[i]) ? *next_used++ : 0;
    row->experts += experts;
    row->cost += cost_of(program, program.ops[i], step.spans, model.dtype, experts);
  }
  const auto logit_bytes =
      static_cast<double>(step.spans.size() * model.vocab_size * sizeof(float));
  rows.push_back({"sampling", 1, seconds.back(), {logit_bytes}});
  return rows;
}

Json report(StepShape shape, const std::vector<Row>& rows, double step_seconds,
            const Peaks& peaks) {
  const auto show = [&](const Row& row) {
    const double limit = peaks.least_seconds(row.cost);
    print(fmt::format("{:<28}{:>6}{:>11.3f}{:>11.3f}{:>11.0f}%{}\n", row.name, row.count,
                      1e3 * row.seconds, 1e3 * limit, 100 * limit / row.seconds,
                      limit > row.seconds ? "  (cached or early data, or 8-bit products)" : ""));
    return Json{{"name", row.name},
                {"count", row.count},
                {"ms", 1e3 * row.seconds},
                {"limit_ms", 1e3 * limit}};
  };
  print(fmt::format("\n{:<28}{:>6}{:>11}{:>11}{:>12}\n", shape.name(), "count", "ms", "limit ms",
                    "of limit"));
  Row whole{"all, timed one by one"};
  Json ops = Json::array();
  double experts = 0;
  for (const Row& row : rows) {
    ops.push_back(show(row));
    if (row.experts > 0) experts = 1.0 * row.experts / row.count;
    whole.count += row.count;
    whole.seconds += row.seconds;
    whole.cost += row.cost;
  }
  show(whole);
  Json step = show({"all, as they are served", whole.count, step_seconds, whole.cost});
  step["name"] = shape.name();
  if (experts > 0) {
    print(fmt::format("A layer routed to {:.1f} distinct experts, on average.\n", experts));
    step["distinct_experts"] = experts;
  }
  step["ops"] = std::move(ops);
  return step;
}

constexpr int kDrafts = 4;

class Ops final : public BenchCommand {
 public:
  FlagTable flags() override {
    return flags_with(
        {"Op profile",
         {
             {"--decode", list(decodes_, "SxC"),
              "Steps in which S sequences each gain a token, and then have C. With no step given, "
              "1x256."},
             {"--prefill", list(prefills_, "SxC"), "Steps of S whole prompts of C tokens."},
             {"--verify", list(verifies_, "SxC"),
              "As --decode, with four drafts after each token."},
             {"--top-p",
              word("P", "1",
                   [this](const std::string& given) {
                     top_p_ = static_cast<float>(parse_number(given));
                     if (top_p_ <= 0 || top_p_ > 1) throw Error("must be above 0, and at most 1");
                   }),
              "Of the draws."},
             {"--num-iters", integer(iterations_, 1), "Times to run each step."},
         }});
  }

  void run(const Parsed& /*parsed*/) override {
    if (sampling.sequences != 1) throw Error("--n does not apply: a step states its sequences");
    const std::vector<StepShape> shapes = read_shapes();
    const std::filesystem::path path = locate_model();
    if (options.engine.speculation.method != serving::SpeculationOptions::Method::none)
      throw UsageError("--speculative-config does not apply here: measure it with `bench latency`");
    if (options.engine.parallel.needs_processes())
      throw UsageError(
          "ops are timed on one device, in this process: measure ranks with `bench latency`");
    if (!verifies_.empty())
      options.engine.speculation = {serving::SpeculationOptions::Method::lookup, kDrafts};
    serving::LoadedModel model = serving::load_model(path, options.engine);
    for (const StepShape shape : shapes) check_fits(model, shape);
    const Peaks peaks{model.backend().measure_bandwidth(),
                      model.backend().measure_arithmetic(model.dtype)};
    print(fmt::format("Measured memory bandwidth: {:.1f} GB/s\n", peaks.bandwidth / 1e9));
    Json results{{"memory_bandwidth", peaks.bandwidth}};
    if (peaks.arithmetic) {
      print(fmt::format("Measured arithmetic: {:.3g} TFLOP/s\n", *peaks.arithmetic / 1e12));
      results["arithmetic"] = *peaks.arithmetic;
    } else {
      print("The limits count memory only: this back end does not measure its arithmetic.\n");
    }
    Random random(options.seed);
    for (const StepShape shape : shapes) {
      const Step step = prepare_step(
          model, shape, {.temperature = sampling.temperature, .top_p = top_p_}, random);
      const double whole = time_step(model.executable(), step);
      results["steps"].push_back(
          report(shape, gather(model, step, time_ops(model.executable(), step)), whole, peaks));
    }
    save(results);
  }

 private:
  std::vector<StepShape> read_shapes() const {
    std::vector<StepShape> shapes;
    // With no count of new tokens, they are the whole context.
    for (const auto& [flag, words, gained] : {std::tuple("--decode", &decodes_, 1),
                                              {"--verify", &verifies_, 1 + kDrafts},
                                              {"--prefill", &prefills_, 0}}) {
      for (const std::string_view given : *words) {
        try {
          const size_t cross = given.find('x');
          if (cross == std::string_view::npos) throw Error("must look like 32x1024");
          const auto sequences =
              static_cast<int>(parse_integer(given.substr(0, cross), 1, 1 << 30));
          const auto context = static_cast<int>(
              parse_integer(given.substr(cross + 1), std::max(gained, 1), 1 << 30));
          shapes.push_back({sequences, gained > 0 ? gained : context, context, gained > 1});
        } catch (const Error& fault) {
          throw Error("{} {}: {}", flag, given, fault.what());
        }
      }
    }
    if (shapes.empty()) shapes.push_back({1, 1, 256});
    return shapes;
  }

  // With the next step always queued, as the engine has it.
  double time_step(Executable& executable, const Step& step) const {
    std::vector<double> seconds;
    executable.launch(step);
    // After a long prefill, a GPU's clock takes this long to settle.
    const auto settled = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    do {
      executable.launch(step);
      executable.collect();
    } while (std::chrono::steady_clock::now() < settled);
    for (int i = 0; i < iterations_; ++i) {
      const auto start = std::chrono::steady_clock::now();
      executable.launch(step);
      executable.collect();
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    executable.collect();
    return percentile(seconds, 50);
  }

  std::vector<double> time_ops(Executable& executable, const Step& step) const {
    std::vector<std::vector<double>> by_op;
    for (int i = 0; i < iterations_; ++i) {
      const std::vector<double> seconds = executable.time_ops(step);
      if (seconds.empty()) throw Error("this back end cannot time its ops");
      by_op.resize(seconds.size());
      for (size_t op = 0; op < seconds.size(); ++op) by_op[op].push_back(seconds[op]);
    }
    std::vector<double> medians(by_op.size());
    std::ranges::transform(by_op, medians.begin(),
                           [](const auto& times) { return percentile(times, 50); });
    return medians;
  }

  Words decodes_;
  Words verifies_;
  Words prefills_;
  float top_p_ = 1;
  int iterations_ = 10;
};

}  // namespace
}  // namespace bench

std::unique_ptr<Command> make_bench_ops() { return std::make_unique<bench::Ops>(); }

}  // namespace quire::cli
