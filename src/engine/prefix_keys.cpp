#include "engine/prefix_keys.h"

#include <cstring>
#include <span>

namespace quire::engine {

Digest PrefixKeys::key(Sequence& sequence, int pages, int part) {
  std::vector<Digest>& chain = sequence.chain;
  if (chain.empty()) {
    // Hashed twice, so that no salt can pass for a digest followed by a page of tokens.
    const Digest salt = hash_.update(std::as_bytes(std::span(sequence.salt()))).finish();
    const uint64_t adapter = sequence.adapter() ? sequence.adapter()->serial : 0;
    hash_.update(std::as_bytes(std::span(salt))).update(std::as_bytes(std::span(&adapter, 1)));
    chain.push_back(hash_.finish());
  }
  while (std::ssize(chain) <= pages) {
    const int first = static_cast<int>(chain.size() - 1) * page_size_;
    const auto tokens = sequence.tokens().subspan(first, page_size_ + ahead_);
    hash_.update(std::as_bytes(std::span(chain.back()))).update(std::as_bytes(tokens));
    sequence.media().hash({first, page_size_}, hash_);
    chain.push_back(hash_.finish());
  }
  Digest digest = chain[pages];
  int word = 0;
  std::memcpy(&word, digest.data(), sizeof word);
  word ^= part;
  std::memcpy(digest.data(), &word, sizeof word);
  return digest;
}

}  // namespace quire::engine
