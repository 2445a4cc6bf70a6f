#pragma once

#include "program/program.h"

namespace quire {

// One of the stages into which a program's layers are cut, so that each takes about as long. It
// still declares all the weights. Throws an Error if there are too few layers.
Program cut_stage(const Program& whole, int stages, int stage);

}  // namespace quire
