#include "cluster/messages.h"

#include "cluster/wire.h"

namespace quire::cluster {

Bytes encode_order(const Order& order) { return encode(order); }

Order decode_order(std::span<const std::byte> bytes) { return decode<Order>(bytes); }

Bytes encode_notice(const Notice& notice) { return encode(notice); }

Notice decode_notice(std::span<const std::byte> bytes) { return decode<Notice>(bytes); }

}  // namespace quire::cluster
