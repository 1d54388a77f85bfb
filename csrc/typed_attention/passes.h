// The passes of protocols/typed_attention.py. They are written once for both devices, over `Steps`:
//   Steps(options, like)            on the device of a tensor;
//   for_each(rows, columns, step)   calls `step(row, column)` for each cell, in any order;
//   Steps::tanh(x)                  within a step.
#pragma once

#include "typed_attention/additive.h"
#include "typed_attention/ends.h"
#include "typed_attention/semantic.h"
#include "typed_attention/vectors.h"
