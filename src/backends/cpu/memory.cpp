#include "backends/cpu/memory.h"

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include <sys/mman.h>

#include "base/error.h"
#include "base/rounding.h"

namespace quire::cpu {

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
