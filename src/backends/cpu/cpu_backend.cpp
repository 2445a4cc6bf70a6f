#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/bandwidth.h"
#include "backends/cpu/executable.h"
#include "backends/cpu/instruction_set.h"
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

int choose_threads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    throw Error("the number of threads must be from 0 to {}, not {}", kMaxThreads, threads);
  }
  return threads > 0 ? threads : usable_cores();
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : set_(choose_instruction_set(options.instruction_set)),
        threads_(choose_threads(options.threads)) {}

  DeviceInfo device() const override {
    return {.description =
                fmt::format("CPU ({}, {} thread{})", set_.name, threads_, threads_ == 1 ? "" : "s"),
            .memory_bytes = host_memory().total,
            .accelerator = false,
            .page_size = kStrip};
  }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const CompileOptions& options) override {
    return make_executable(program, weights, options.limits, set_.kernels(options.dtype), threads_);
  }

  double measure_bandwidth() override {
    Processor processor{set_.kernels(DType::f32), ThreadPool(threads_)};
    return measure_read_bandwidth(processor);
  }

 private:
  InstructionSet set_;
  int threads_;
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
