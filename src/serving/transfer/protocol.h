#pragma once

// What an instance that decodes asks of the one that holds a lease for it.

#include <algorithm>
#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "cluster/spare_buffers.h"
#include "engine/request.h"

namespace quire::serving::transfer {

// Pages travel in pieces of about this size, so that copies and the network overlap.
inline constexpr size_t kPieceBytes = 8 << 20;

// What must be equal for one instance's pages to mean the same in another.
struct CacheIdentity {
  Digest model;
  std::string layout;  // In words.
  size_t page_bytes;

  size_t pages_in_piece() const { return std::max<size_t>(1, kPieceBytes / page_bytes); }
};

// All that the pages of a prefix depend on, besides the model.
struct Prefix {
  explicit Prefix(const engine::Request& request);

  // A head's cache depends on the token after the prefix too, so the prompt must be longer.
  Digest digest(int tokens) const;

  std::vector<TokenId> prompt;
  std::string salt;
  Digest adapter;
  engine::Media media;
};

struct Ask {
  enum class Kind : uint8_t { renew, read, release };

  Kind kind;
  std::string lease;
  Digest model;
  std::string layout;
  Digest prefix;
  std::vector<int> parts;  // To read.
};

cluster::Bytes encode(const Ask& ask);
Ask decode_ask(std::span<const std::byte> bytes);  // Throws an Error.

// A reply's last byte says whether the rest is what was asked for, or the reason why not. Pages are
// thus at the start of its memory.
cluster::Bytes room_for_pages(size_t bytes, cluster::SpareBuffers& buffers);
cluster::Bytes renewal(std::chrono::milliseconds lease_time);
cluster::Bytes refusal(std::string_view reason);

// Takes that byte off. Throws an Error with the reason.
void open_reply(cluster::Bytes& reply);
std::chrono::milliseconds read_renewal(std::span<const std::byte> opened);

// What the client and the log are told when a peer's pages do not come.
std::string describe_failure(std::string_view peer, std::string_view reason);

}  // namespace quire::serving::transfer
