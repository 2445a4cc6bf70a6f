#pragma once

#include <vector>

#include "program/program.h"

namespace quire {

// By ValueId. What the program exports has one more than its ops.
std::vector<int> count_readers(const Program& program);

// Cuts each Linear whose projections differ in their quantization into several. It comes before
// fusion.
void separate_projections(Program& program);

// Folds a plain norm into the Linear or Mixture after it, and an Add into the op before it, where
// no other op needs the value between them. A Llama layer is left with five ops.
void fuse(Program& program);

// Moves the choice of the outputs ahead of the ops before it that treat each row alone. The last
// layer then does most of its work for the outputs only, and not for a whole prompt.
void select_early(Program& program);

// Values that are never alive together share a buffer. All values of a buffer have the same
// ValueSpec. The output of an op shares with none of its inputs, except with a residual that no
// later op reads. What the program exports shares with no other kind of value.
struct MemoryPlan {
  std::vector<ValueSpec> buffers;
  std::vector<int> buffer_of;  // By ValueId; -1 for a value that fusion removed.
};

MemoryPlan plan_memory(const Program& program);

}  // namespace quire
