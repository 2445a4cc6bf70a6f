#pragma once

#include "program/backend.h"

// The one symbol that libquire_cuda.so exports. The caller owns the result. Throws an Error that
// says why if there is no usable GPU.
extern "C" __attribute__((visibility("default"))) quire::Backend* quire_make_cuda_backend();
