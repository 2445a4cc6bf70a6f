#pragma once

// Low-rank adapters. For the tokens of a span that has one, a weight W acts as W + up * down.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "program/program.h"

namespace quire {

// A use of a weight. Tied embeddings are two sites, which an adapter changes apart.
struct Site {
  WeightId weight;
  bool is_table = false;

  auto operator<=>(const Site&) const = default;
};

// Row-major, in the type that the program runs in, with every scale folded into `up`.
struct LowRank {
  int rank;
  std::vector<std::byte> down;  // [rank, inputs], and for a table [tokens, rank].
  std::vector<std::byte> up;    // [outputs, rank]
};

struct Adapter {
  uint64_t serial;  // No other in the process has it, and it is not 0.
  std::string name;
  std::map<Site, LowRank> parts;
  Digest contents{};  // The same in any process.

  const LowRank* find(Site site) const {
    const auto found = parts.find(site);
    return found == parts.end() ? nullptr : &found->second;
  }
};

// What a back end makes room for.
struct AdapterLimits {
  int slots = 0;  // For one adapter each.
  int rank = 0;
  std::set<Site> sites;

  bool covers_any(std::span<const op::Projection> projections) const;
};

// Tables of tokens, and the matrices of Linear and Mixture ops.
std::set<Site> adaptable_sites(const Program& program);

}  // namespace quire
