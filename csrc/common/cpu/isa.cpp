#include "common/cpu/isa.h"

#include <atomic>

#include "common/export.h"

namespace pyg::cpu {
namespace {

int widest_vector_bytes([[maybe_unused]] int limit) {
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (avx512 && limit >= Avx512::kVectorBytes) return Avx512::kVectorBytes;
  if (avx2 && limit >= Avx2::kVectorBytes) return Avx2::kVectorBytes;
#endif
  return Portable::kVectorBytes;
}

std::atomic<int> bytes_in_use{widest_vector_bytes(64)};

// Lets tests run each instruction set. Returns the width now in use.
int limit_vector_bytes(int limit) { return bytes_in_use = widest_vector_bytes(limit); }

}  // namespace

int vector_bytes() { return bytes_in_use; }

PYG_EXPORT(limit_vector_bytes, limit_vector_bytes)

}  // namespace pyg::cpu
