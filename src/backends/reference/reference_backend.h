#pragma once

// The plainest statement of what each op means, in fp32 with sums in double. Tests hold the other
// back ends to it. It is too slow to serve with, and is not linked into the product.

#include <memory>

#include "program/backend.h"

namespace quire::reference {

// Weights are rounded to `options.dtype`. Nothing else is.
std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                    const CompileOptions& options);

}  // namespace quire::reference
