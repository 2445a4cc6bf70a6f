#include "backends/cpu/cpu_backend.h"

#include <algorithm>

#include "backends/cpu/executable.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/peaks.h"
#include "base/error.h"
#include "base/machine.h"

namespace quire::cpu {
namespace {

constexpr int kMaxThreads = 4096;

InstructionSet choose_instruction_set(const std::string& name) {
  std::string offered;
  for (const InstructionSet& set : supported_instruction_sets()) {
    if (name.empty() || set.name == name) return set;
    offered += fmt::format("{}{}", offered.empty() ? "" : ", ", set.name);
  }
  throw Error("this processor cannot run the instruction set '{}': it has {}", name, offered);
}

int choose_threads(const Options& options) {
  const int threads = options.threads;
  if (threads < 0 || threads > kMaxThreads) {
    throw Error("the number of threads must be from 0 to {}, not {}", kMaxThreads, threads);
  }
  if (threads > 0) return threads;
  return options.processors.empty() ? usable_cores() : static_cast<int>(options.processors.size());
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : set_(choose_instruction_set(options.instruction_set)),
        threads_(choose_threads(options)),
        processors_(options.processors) {}

  DeviceInfo device() const override {
    return {.description =
                fmt::format("CPU ({}, {} thread{})", set_.name, threads_, threads_ == 1 ? "" : "s"),
            .memory_bytes = memory_.total,
            .free_bytes = memory_.available,
            .accelerator = false,
            .page_size = kStrip,
            // Longer steps would be no faster for each token, and would stall streams.
            .step_tokens = std::clamp(64 * threads_, 512, 2048),
            .kind = std::string(set_.name)};
  }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const CompileOptions& options) override {
    return make_executable(program, weights, options, make_processor(options.dtype), peers_);
  }

  void join(const Placement& placement, Rendezvous& rendezvous) override {
    peers_ = std::make_shared<Peers>(placement, rendezvous);
  }

  double measure_bandwidth() override {
    return measure_read_bandwidth(*make_processor(DType::f32));
  }

  std::optional<double> measure_arithmetic(DType dtype) override {
    return measure_multiplications(*make_processor(dtype));
  }

 private:
  std::unique_ptr<Processor> make_processor(DType dtype) const {
    return std::make_unique<Processor>(set_.kernels(dtype), threads_, processors_);
  }

  InstructionSet set_;
  int threads_;
  std::vector<int> processors_;
  HostMemory memory_ = host_memory();
  std::shared_ptr<Peers> peers_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported_instruction_sets()) names.emplace_back(set.name);
  return names;
}

std::unique_ptr<Backend> make_backend(const Options& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace quire::cpu
