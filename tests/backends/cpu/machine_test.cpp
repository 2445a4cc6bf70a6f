#include "base/machine.h"

#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <unistd.h>

namespace quire::test {
namespace {

constexpr size_t kMiB = 1 << 20;

// Eight cores of two threads each, and 8 GiB of memory of which 6 are available.
class Machine : public testing::Test {
 protected:
  void SetUp() override {
    std::iota(all.begin(), all.end(), 0);
    for (const int processor : all) {
      write("sys/devices/system/cpu/cpu" + std::to_string(processor) +
                "/topology/thread_siblings_list",
            std::to_string(processor % 8) + "," + std::to_string(processor % 8 + 8));
    }
    write("proc/meminfo", "MemTotal:  8388608 kB\nMemFree:  1 kB\nMemAvailable:  6291456 kB");
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  }

  std::filesystem::path root = testing::TempDir() + "quire-machine-" + std::to_string(getpid());
  std::vector<int> all = std::vector<int>(16);
};

TEST_F(Machine, CountsSiblingsOnce) {
  EXPECT_EQ(usable_cores(all, root), 8);
  EXPECT_EQ(usable_cores(std::vector{0, 8, 9}, root), 2);
}

TEST_F(Machine, CountsProcessorsWhoseTopologyIsUnknown) {
  EXPECT_EQ(usable_cores(all, root / "nowhere"), 16);
}

TEST_F(Machine, GivesRanksWholeCoresOfOneNode) {
  for (const int processor : all)
    write("sys/devices/system/cpu/cpu" + std::to_string(processor) + "/node" +
              std::to_string(processor % 2) + "/x",
          "");
  EXPECT_EQ(divide_processors(all, 4, root),
            (std::vector<std::vector<int>>{
                {0, 8, 2, 10}, {4, 12, 6, 14}, {1, 9, 3, 11}, {5, 13, 7, 15}}));
  EXPECT_TRUE(divide_processors(all, 9, root).empty());

  write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "1");
  write("sys/bus/pci/devices/0000:5e:00.0/numa_node", "-1");
  EXPECT_EQ(processors_near("0000:3b:00.0", std::vector{0, 1, 2, 3}, root), (std::vector{1, 3}));
  EXPECT_EQ(processors_near("0000:3b:00.0", std::vector{0, 2}, root), (std::vector{0, 2}));
  EXPECT_EQ(processors_near("0000:5e:00.0", all, root), all);
}

TEST_F(Machine, FindsTheNodesOfItsProcessors) {
  EXPECT_TRUE(memory_nodes(all, root).empty());
  write("sys/devices/system/cpu/cpu0/node0/cpulist", "0");
  write("sys/devices/system/cpu/cpu5/node12/cpulist", "5");
  write("sys/devices/system/cpu/cpu6/node12/cpulist", "6");
  EXPECT_EQ(memory_nodes(all, root), (std::vector{0, 12}));
  EXPECT_EQ(memory_nodes(std::vector{5, 99}, root), std::vector{12});
}

TEST_F(Machine, ObeysTheTightestQuotaAmongItsAncestors) {
  write("proc/self/cgroup", "0::/pods/a:b/app");
  write("sys/fs/cgroup/pods/a:b/app/cpu.max", "max 100000");
  EXPECT_EQ(usable_cores(all, root), 8);
  write("sys/fs/cgroup/pods/cpu.max", "600000 100000");
  write("sys/fs/cgroup/pods/a:b/cpu.max", "175000 50000");
  EXPECT_EQ(usable_cores(all, root), 3);
  write("sys/fs/cgroup/cpu.max", "20000 100000");
  EXPECT_EQ(usable_cores(all, root), 1);
}

TEST_F(Machine, ReadsAVersionOneQuotaFromInsideAContainer) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(usable_cores(all, root), 8);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(usable_cores(all, root), 2);
}

TEST_F(Machine, ReportsAllMemoryWhenThereIsNoLimit) {
  write("proc/self/cgroup", "3:memory:/\n0::/");
  write("sys/fs/cgroup/memory.max", "max");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(host_memory(root).total, 8192 * kMiB);
  EXPECT_EQ(host_memory(root).available, 6144 * kMiB);
}

TEST_F(Machine, CountsThePageCacheOfItsGroupAsAvailable) {
  write("proc/self/cgroup", "0::/app");
  write("sys/fs/cgroup/app/memory.max", std::to_string(1000 * kMiB));
  write("sys/fs/cgroup/app/memory.current", std::to_string(900 * kMiB));
  write("sys/fs/cgroup/app/memory.stat", "anon 5\ninactive_file " + std::to_string(300 * kMiB) +
                                             "\nactive_file " + std::to_string(200 * kMiB));
  EXPECT_EQ(host_memory(root).total, 1000 * kMiB);
  EXPECT_EQ(host_memory(root).available, 600 * kMiB);
}

TEST_F(Machine, HasNothingLeftInAVersionOneGroupThatIsOverItsLimit) {
  write("proc/self/cgroup", "3:memory:/docker/abc");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(100 * kMiB));
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", std::to_string(101 * kMiB));
  EXPECT_EQ(host_memory(root).total, 100 * kMiB);
  EXPECT_EQ(host_memory(root).available, 0);
}

TEST(ThisMachine, HasCoresAndMemory) {
  EXPECT_GE(usable_cores(), 1);
  EXPECT_LE(usable_cores(), sysconf(_SC_NPROCESSORS_ONLN));
  const HostMemory memory = host_memory();
  EXPECT_GT(memory.available, 0);
  EXPECT_LE(memory.available, memory.total);
}

}  // namespace
}  // namespace quire::test
