#include "engine/adapter_slots.h"

#include <algorithm>

namespace quire::engine {

std::optional<int> AdapterSlots::find(const Adapter& adapter) const {
  const auto own = std::ranges::find(slots_, adapter.serial, &Slot::serial);
  if (own != slots_.end()) return static_cast<int>(own - slots_.begin());
  const int spare = least_held();
  return slots_[spare].holders == 0 ? std::optional(spare) : std::nullopt;
}

int AdapterSlots::least_held() const {
  const auto order = [](const Slot& slot) { return std::pair(slot.holders, slot.last_use); };
  return static_cast<int>(std::ranges::min_element(slots_, {}, order) - slots_.begin());
}

void AdapterSlots::hold(int slot, const std::shared_ptr<const Adapter>& adapter) {
  ++slots_[slot].holders;
  if (std::exchange(slots_[slot].serial, adapter->serial) != adapter->serial)
    loads_.push_back({slot, adapter});
}

void AdapterSlots::release(int slot) {
  --slots_[slot].holders;
  slots_[slot].last_use = ++uses_;
}

}  // namespace quire::engine
