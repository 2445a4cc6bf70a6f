#include "backends/cpu/memory.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/rounding.h"

namespace quire::cpu {

bool interleave(std::span<std::byte> memory, std::span<const int> nodes) {
  constexpr size_t kMaxNodes = 1024;
  int policy = MPOL_DEFAULT;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT)
    return false;
  std::array<uint64_t, kMaxNodes / 64> mask{};
  for (const int node : nodes) mask.at(node / 64) |= uint64_t{1} << node % 64;
  return syscall(SYS_mbind, memory.data(), memory.size(), MPOL_INTERLEAVE, mask.data(),
                 kMaxNodes + 1, 0) == 0;
}

Reservation::Reservation(size_t bytes, Pages pages) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = pages == Pages::huge && bytes >= kHugePage;
  const size_t alignment = huge ? kHugePage : 1;
  const size_t length = round_up(bytes, alignment) + alignment;

  void* address = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    throw Error("cannot reserve {} MiB of memory: {}", bytes >> 20,
                std::generic_category().message(errno));
  }
  // Only advice: a system without huge pages refuses it, and works all the same.
  madvise(address, length, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);

  const auto start = reinterpret_cast<uintptr_t>(address);
  mapped_ = {static_cast<std::byte*>(address), length};
  usable_ = mapped_.subspan(round_up(start, alignment) - start, bytes);
  // Any thread may read any part, so no node should have to serve it all.
  static const std::vector<int> nodes = memory_nodes(allowed_processors());
  if (huge && nodes.size() > 1) interleave(mapped_, nodes);
}

Reservation::Reservation(Reservation&& other) noexcept { *this = std::move(other); }

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  std::swap(mapped_, other.mapped_);
  std::swap(usable_, other.usable_);
  return *this;
}

Reservation::~Reservation() {
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
}

}  // namespace quire::cpu
