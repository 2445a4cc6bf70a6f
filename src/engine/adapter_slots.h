#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "program/adapter.h"

namespace quire::engine {

// Which adapter is in each of the device's slots. One stays until its slot is needed, and the least
// recently used goes first.
class AdapterSlots {
 public:
  struct Load {
    int slot;
    std::shared_ptr<const Adapter> adapter;
  };

  explicit AdapterSlots(int count) : slots_(count) {}

  // The slot that has the adapter, or else the one that it could take.
  std::optional<int> find(const Adapter& adapter) const;

  // The one that is likely to come free first.
  int least_held() const;

  // Takes a slot that `find` has given.
  void hold(int slot, const std::shared_ptr<const Adapter>& adapter);
  void release(int slot);

  // What the device must load before its next step.
  std::vector<Load> take_loads() { return std::exchange(loads_, {}); }

  // The device has lost them all. None is held.
  void forget() { slots_.assign(slots_.size(), {}); }

 private:
  struct Slot {
    uint64_t serial = 0;
    int holders = 0;
    uint64_t last_use = 0;
  };

  std::vector<Slot> slots_;
  std::vector<Load> loads_;
  uint64_t uses_ = 0;
};

}  // namespace quire::engine
