#include "base/machine.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/affinity.h"

namespace quire {
namespace {

using Path = std::filesystem::path;

// Nothing if the file is missing, or holds "max" or -1, which both mean that there is no limit.
std::optional<size_t> read_number(std::istream&& text) {
  int64_t number = 0;
  if (text >> number && number >= 0) return number;
  return std::nullopt;
}

std::optional<size_t> read_number(const Path& file) { return read_number(std::ifstream(file)); }

// From a file of lines such as "MemTotal: 1024 kB".
std::optional<size_t> read_field(const Path& file, const std::string& name) {
  std::ifstream text(file);
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with(name + ' ')) {
      return read_number(std::istringstream(line.substr(name.size())));
    }
  }
  return std::nullopt;
}

bool lists(const std::string& comma_separated, const std::string& item) {
  return (',' + comma_separated + ',').find(',' + item + ',') != std::string::npos;
}

// The folders of the process's cgroup and of all its ancestors, whose limits bind it too, in both
// versions of the interface. Some may not exist: a container often has its own group at the top.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream text(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(text, id, ':') &&
                                           std::getline(text, controllers, ':') &&
                                           std::getline(text, group);) {
    if (!controllers.empty() && !lists(controllers, controller)) continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

// Rounded down: a thread too many would have the whole group stopped in every period.
std::optional<size_t> cores_in_quota(const Path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

Path folder_of(int processor, const Path& root) {
  return root / "sys/devices/system/cpu" / ("cpu" + std::to_string(processor));
}

// A core goes by the first of its processors.
size_t core_of(int processor, const Path& root) {
  return read_number(folder_of(processor, root) / "topology/thread_siblings_list")
      .value_or(processor);
}

size_t physical_cores(std::span<const int> processors, const Path& root) {
  std::set<size_t> cores;
  for (const int processor : processors) cores.insert(core_of(processor, root));
  return cores.size();
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* statistics_prefix;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", ""},
    {"memory.high", "memory.current", ""},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
};

size_t unreclaimable_bytes(const Path& folder, const MemoryFiles& files) {
  size_t used = read_number(folder / files.usage).value_or(0);
  for (const std::string cache : {"active_file", "inactive_file"}) {
    const auto bytes = read_field(folder / "memory.stat", files.statistics_prefix + cache);
    used -= std::min(used, bytes.value_or(0));
  }
  return used;
}

}  // namespace

int usable_cores() { return usable_cores(allowed_processors(), "/"); }

int usable_cores(std::span<const int> processors, const Path& root) {
  size_t cores = physical_cores(processors, root);
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    cores = std::min(cores, cores_in_quota(folder).value_or(cores));
  }
  return std::max(static_cast<int>(cores), 1);
}

std::vector<int> memory_nodes(std::span<const int> processors, const Path& root) {
  std::set<int> nodes;
  for (const int processor : processors) {
    std::error_code unknown;
    for (const auto& entry :
         std::filesystem::directory_iterator(folder_of(processor, root), unknown)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with("node")) continue;
      if (const auto node = read_number(std::istringstream(name.substr(4))))
        nodes.insert(static_cast<int>(*node));
    }
  }
  return {nodes.begin(), nodes.end()};
}

std::vector<std::vector<int>> divide_processors(std::span<const int> processors, int shares,
                                                const Path& root) {
  // By node, and then by core.
  std::map<std::pair<std::vector<int>, size_t>, std::vector<int>> cores;
  for (const int processor : processors)
    cores[{memory_nodes({&processor, 1}, root), core_of(processor, root)}].push_back(processor);
  if (std::ssize(cores) < shares) return {};
  std::vector<std::vector<int>> divided(shares);
  size_t index = 0;
  for (const auto& [key, own] : cores) {
    std::vector<int>& share = divided[index++ * shares / cores.size()];
    share.insert(share.end(), own.begin(), own.end());
  }
  return divided;
}

std::vector<int> processors_near(const std::string& bus_address, std::span<const int> processors,
                                 const Path& root) {
  const auto node = read_number(root / "sys/bus/pci/devices" / bus_address / "numa_node");
  std::vector<int> near;
  for (const int processor : processors) {
    if (node && memory_nodes({&processor, 1}, root) == std::vector{static_cast<int>(*node)})
      near.push_back(processor);
  }
  return near.empty() ? std::vector(processors.begin(), processors.end()) : near;
}

HostMemory host_memory(const Path& root) {
  const Path meminfo = root / "proc/meminfo";
  const size_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  HostMemory memory{};
  memory.total = read_field(meminfo, "MemTotal:").value_or(installed / 1024) * 1024;
  memory.available = read_field(meminfo, "MemAvailable:").value_or(memory.total / 1024) * 1024;

  for (const Path& folder : cgroup_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const std::optional<size_t> limit = read_number(folder / files.limit);
      if (!limit) continue;
      const size_t left = *limit - std::min(*limit, unreclaimable_bytes(folder, files));
      memory.total = std::min(memory.total, *limit);
      memory.available = std::min(memory.available, left);
    }
  }
  // Under `ulimit -v`, even memory that is never touched counts. Each thread that starts later
  // reserves a stack and a heap, so half of what is left is kept for them.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const size_t mapped = read_field(root / "proc/self/status", "VmSize:").value_or(0) * 1024;
    memory.available =
        std::min(memory.available, (limit.rlim_cur - std::min(limit.rlim_cur, mapped)) / 2);
  }
  return memory;
}

void release_free_memory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

void allow_many_connections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  // Once there are threads, each doubling of the table of descriptors stalls for many milliseconds,
  // and a first burst of clients would set off several.
  constexpr rlim_t kExpected = 16384;
  const int any = open("/", O_RDONLY | O_CLOEXEC);
  if (any < 0) return;
  const auto last = static_cast<int>(std::min(limit.rlim_cur, kExpected) - 1);
  if (const int copy = fcntl(any, F_DUPFD_CLOEXEC, last); copy >= 0) close(copy);
  close(any);
}

}  // namespace quire
