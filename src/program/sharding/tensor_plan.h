#pragma once

// Which columns of its values each tensor rank computes.
//
// A region is the ops that lead up to one Linear and treat heads or columns apart, back to the
// Linears that feed them: attention, a scan, or an MLP's hidden layer. Each rank runs a region for
// some of its columns, with no word to the others until the Linear that ends it.

#include <map>
#include <optional>
#include <vector>

#include "program/placement.h"
#include "program/program.h"

namespace quire {

using Split = std::vector<Range>;  // For each rank.
using Columns = std::vector<int>;  // In rising order.

struct TensorPlan {
  std::map<ValueId, Columns> kept;  // The rank's part of each value in a region.
  std::map<ValueId, Split> ends;    // For the last value of each region.
};

// All ranks get the same regions. Throws an Error if they cannot share the model's heads.
TensorPlan plan_regions(const Program& program, const Placement& placement);

// As even as it can be, in multiples of `unit`. Nothing if that leaves a rank with none.
std::optional<Split> split_evenly(int size, int ranks, int unit);

// Back ends are fastest with multiples of this many columns.
inline constexpr int kColumnUnit = 8;

// The multiples of a matrix's inputs that a rank can take as they are. 0 if it needs all.
int input_unit(const WeightSpec& weight);

Columns columns_in(Range range);
// Those within `range`, counted from its start.
Columns columns_within(const Columns& columns, Range range);
// The units of this size that the columns make up, all of which are whole and together.
Range units_of(const Columns& columns, int size);
// The key heads that some of an op's heads read.
Range key_heads_of(Range heads, int group);

}  // namespace quire
