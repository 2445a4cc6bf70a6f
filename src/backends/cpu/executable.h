#pragma once

#include <memory>

#include "backends/cpu/peers.h"
#include "program/backend.h"

namespace quire::cpu {

std::unique_ptr<Executable> make_executable(const Program& program, const WeightSource& source,
                                            const CompileOptions& options,
                                            std::unique_ptr<Processor> processor,
                                            std::shared_ptr<Peers> peers);

}  // namespace quire::cpu
