#pragma once

// What this process may use of the machine, inside a container too.
// `root` is where /proc and /sys are found.

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace quire {

// The physical cores that the process may run on, and no more than its cgroups' quota pays for.
int usable_cores();
int usable_cores(std::span<const int> processors, const std::filesystem::path& root);

// The NUMA nodes of these processors, in order.
std::vector<int> memory_nodes(std::span<const int> processors,
                              const std::filesystem::path& root = "/");

// For processes that are not to compete: equal shares of whole cores, each on as few NUMA nodes as
// can be. Nothing if there are too few cores.
std::vector<std::vector<int>> divide_processors(std::span<const int> processors, int shares,
                                                const std::filesystem::path& root = "/");

// Those of the processors that are on the NUMA node of a PCI device, or all if that is not known.
std::vector<int> processors_near(const std::string& bus_address, std::span<const int> processors,
                                 const std::filesystem::path& root = "/");

struct HostMemory {
  size_t total;      // Installed, or the limit of the process's cgroups if that is lower.
  size_t available;  // What can be had now without swapping. The page cache counts as free.
};

HostMemory host_memory(const std::filesystem::path& root = "/");

// Returns to the system what the allocator holds after a burst of small allocations.
void release_free_memory();

// The usual soft limit of 1024 descriptors is fewer than the streams that one device can serve.
void allow_many_connections();

}  // namespace quire
