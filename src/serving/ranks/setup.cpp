#include "serving/ranks/setup.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include <pthread.h>

#include "base/affinity.h"
#include "base/environment.h"
#include "base/machine.h"
#include "base/module.h"
#include "cluster/wire.h"
#include "cluster/worker.h"
#include "serving/opened_model.h"

namespace quire::serving {
namespace {

constexpr auto kVisible = "CUDA_VISIBLE_DEVICES";

std::filesystem::path find_program() {
  if (auto program = find_installed("quire", "bin")) return std::move(*program);
  throw Error("ranks are processes of the program 'quire', which is not installed beside this");
}

// An index counts among the GPUs that this process may see.
std::string name_of_gpu(int index) {
  const std::optional<std::string> visible = environment(kVisible);
  if (!visible) return std::to_string(index);
  std::istringstream names(*visible);
  std::string name;
  for (int i = 0; i <= index; ++i) {
    if (!std::getline(names, name, ','))
      throw Error("a rank needs GPU {}, but {} names only {}", index, kVisible, i);
  }
  return name;
}

std::unique_ptr<Backend> open_device(const RankSetup& setup) {
  if (!setup.processors.empty()) confine_to(setup.processors);
  try {
    return select_backend(setup.options.device, setup.options.cpu);
  } catch (const Error& fault) {
    if (setup.options.device != Device::cuda) throw;
    throw Error("cannot open GPU {}, and each rank needs one: {}",
                environment(kVisible).value_or(""), fault.what());
  }
}

[[noreturn]] void work(const RankSetup& setup, cluster::FrontLink& front) {
  const std::unique_ptr<Backend> backend = open_device(setup);
  // Host memory comes from the node of the thread that first touches it.
  if (const std::string bus = backend->device().bus_address;
      setup.options.parallel.binds && !bus.empty())
    confine_to(processors_near(bus, allowed_processors()));
  log::set_level(log::Level::error);  // The parent has said all that there is to say of the model.
  const std::shared_ptr<Reloader> model = open_model(setup.model, setup.options).reloader;
  log::set_level(setup.log_level);
  cluster::work({*backend, setup.placement, setup.sharers, model->whole().program, *model->source(),
                 common_fingerprint(setup.options.parallel, *model)},
                front);
}

}  // namespace

Digest common_fingerprint(const ParallelOptions& parallel, const Reloader& model) {
  return parallel.nodes > 1 ? model.fingerprint() : Digest{};
}

NodePlan::NodePlan(const std::filesystem::path& model, const EngineOptions& options)
    : program_(find_program()), model_(std::filesystem::absolute(model)), options_(options) {
  // A rank that fell back on the CPU would hold up all the others.
  if (options_.device == Device::automatic)
    options_.device = has_nvidia_gpu() ? Device::cuda : Device::cpu;
  std::vector<int>& gpus = options_.parallel.gpus;
  if (!gpus.empty()) return;
  gpus.resize(size());
  std::iota(gpus.begin(), gpus.end(), 0);
}

void NodePlan::place_on_cpu(int index, RankSetup& setup) const {
  const ParallelOptions& parallel = options_.parallel;
  cpu::Options& cpu = setup.options.cpu;
  setup.sharers = size();
  if (!parallel.processors.empty()) {
    cpu.processors = setup.processors = parallel.processors[index];
    return;
  }
  const auto shares = divide_processors(allowed_processors(), size());
  if (parallel.binds && !shares.empty()) setup.processors = shares[index];
  if (cpu.threads == 0) cpu.threads = std::max(1, usable_cores() / size());
}

cluster::RankProcess::Variables NodePlan::place_on_gpu(int index, RankSetup& setup) const {
  const std::vector<int>& gpus = options_.parallel.gpus;
  cluster::RankProcess::Variables variables{{kVisible, name_of_gpu(gpus[index])}};
  setup.sharers = static_cast<int>(std::ranges::count(gpus, gpus[index]));
  // NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
  if (setup.sharers > 1) variables["NCCL_HOSTID"] = fmt::format("quire-{}", number_of(index));
  if (options_.parallel.nodes == 1 && !environment("NCCL_SOCKET_IFNAME"))
    variables["NCCL_SOCKET_IFNAME"] = "lo";
  return variables;
}

std::unique_ptr<cluster::RankProcess> NodePlan::start(int index, const cluster::Link& front,
                                                      const std::string& own_address) const {
  const Partition& partition = options_.parallel.partition;
  RankSetup setup{.options = options_,
                  .model = model_,
                  .placement = {partition, number_of(index) % partition.ranks()},
                  .own_address = own_address,
                  .log_level = log::level()};
  cluster::RankProcess::Variables variables;
  if (options_.device == Device::cuda) {
    variables = place_on_gpu(index, setup);
  } else {
    place_on_cpu(index, setup);
  }
  auto process =
      std::make_unique<cluster::RankProcess>(program_, front, variables, cluster::encode(setup));
  log::info("Started rank {} as process {}", number_of(index), process->id());
  return process;
}

void run_rank() {
  pthread_setname_np(pthread_self(), "quire-rank");
  cluster::Link parent(cluster::kParentDescriptor);
  RankSetup setup;
  try {
    setup = cluster::decode<RankSetup>(parent.receive());
  } catch (const Error&) {
    throw Error("{} is only for Quire's own use, by the same version", cluster::kRankCommand);
  }
  cluster::FrontLink front(parent, setup.own_address);
  try {
    work(setup, front);
  } catch (const std::exception& fault) {
    front.fail(fault.what());
  }
}

}  // namespace quire::serving
