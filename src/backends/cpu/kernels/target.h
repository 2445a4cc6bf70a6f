#pragma once

// Compiles the functions that are defined between the two macros for a wider instruction set.
//
// A compiler flag would also widen the inline functions of every header, std::min among them, and
// the linker could then hand that copy to a processor that cannot run it. So all shared headers
// come before the region, through kernels.h. Inside it there are only templates over a type in an
// unnamed namespace, which the linker never merges.

#include "backends/cpu/kernels/kernels.h"

#define QUIRE_PRAGMA(...) _Pragma(#__VA_ARGS__)

#if defined(__clang__)
#define QUIRE_BEGIN_TARGET(features) \
  QUIRE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define QUIRE_END_TARGET QUIRE_PRAGMA(clang attribute pop)
#else
#define QUIRE_BEGIN_TARGET(features) \
  QUIRE_PRAGMA(GCC push_options) QUIRE_PRAGMA(GCC target(features))
#define QUIRE_END_TARGET QUIRE_PRAGMA(GCC pop_options)
#endif
