#pragma once

#include "backends/cpu/processor.h"

namespace quire::cpu {

// The fastest that the threads were seen to read main memory, in bytes a second.
double measure_read_bandwidth(Processor& processor);

// In operations a second, with the instruction that products use.
double measure_multiplications(Processor& processor);

}  // namespace quire::cpu
