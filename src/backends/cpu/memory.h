#pragma once

#include <cstddef>
#include <span>

namespace quire::cpu {

// Deals a mapping's pages to NUMA nodes in turn. Returns false if the system refuses, or if the
// process has a policy of its own, as under numactl.
bool interleave(std::span<std::byte> memory, std::span<const int> nodes);

// Zeroed memory that becomes resident only as it is touched.
class Reservation {
 public:
  // Huge pages spare address translations, but a touch then makes 2 MiB resident.
  enum class Pages { small, huge };

  Reservation() = default;
  explicit Reservation(size_t bytes, Pages pages = Pages::small);
  Reservation(Reservation&& other) noexcept;
  Reservation& operator=(Reservation&& other) noexcept;
  ~Reservation();

  std::byte* data() const { return usable_.data(); }
  size_t size() const { return usable_.size(); }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  std::span<std::byte> mapped_;
  std::span<std::byte> usable_;
};

}  // namespace quire::cpu
