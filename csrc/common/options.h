// What Python's switches tell a call. Code outside the `cpu` and `cuda` folders is built into both
// libraries, and only passes them on.
#pragma once

#include <cstdint>

#include "common/export.h"

namespace pyg {

#ifdef __NVCC__
enum class Fp32 { kTf32, kTripleTf32, kFma };

// Which products may run. With `kSm90`, the others take only what those cannot.
enum class Family { kSm80, kFastest, kSm90 };

struct Options {
  Fp32 fp32;
  Family family;

  explicit Options(ArgumentReader& reader)
      : fp32(reader.read<Fp32>()), family(reader.read<Family>()) {}
};
#else
struct Options {
  int threads;
  int64_t row_limit;  // The products leave each type of more rows to the caller.

  explicit Options(ArgumentReader& reader)
      : threads(reader.read<int>()), row_limit(reader.read<int64_t>()) {}
};
#endif

}  // namespace pyg
