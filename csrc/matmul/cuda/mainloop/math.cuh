// The kinds of arithmetic. All accumulate in at least fp32 and round the result once.
#pragma once

#include <cutlass/numeric_conversion.h>
#include <cutlass/numeric_types.h>

#include <cstdint>
#include <cute/arch/mma_sm80.hpp>
#include <type_traits>

namespace pyg::matmul {

struct Float16 {
  using Element = cutlass::half_t;
  using Accumulator = float;
  using Instruction = cute::SM80_16x8x16_F32F16F16F32_TN;
};

struct BFloat16 {
  using Element = cutlass::bfloat16_t;
  using Accumulator = float;
  using Instruction = cute::SM80_16x8x16_F32BF16BF16F32_TN;
};

struct Tf32 {
  using Element = float;
  using Accumulator = float;
  using Instruction = cute::SM80_16x8x8_F32TF32TF32F32_TN;
};

// fp32's accuracy from three TF32 products of the operands' high and low halves.
struct TripleTf32 : Tf32 {};

// The same for longer sums than this, whose additions must carry what they lose. The 32 slices of a
// plain one can lose 2^-24 each, which is still within the documented 2e-6.
constexpr int kLongestPlainSum = 1024;
struct LongTripleTf32 : TripleTf32 {};

// Plain fused multiply-adds.
struct Float32 {
  using Element = float;
  using Accumulator = float;
};

struct Float64 {
  using Element = double;
  using Accumulator = double;
};

template <class Math>
constexpr bool kIsTriple = std::is_base_of_v<TripleTf32, Math>;

template <class Math>
constexpr bool kUsesFma = std::is_same_v<Math, Float32> || std::is_same_v<Math, Float64>;

// Tensor cores drop the low 13 bits of a float. Half a unit added first makes that a rounding.
__device__ __forceinline__ uint32_t round_for_tf32(uint32_t bits) {
  using Converter = cutlass::NumericConverter<cutlass::tfloat32_t, float,
                                              cutlass::FloatRoundStyle::round_half_ulp_truncate>;
  return Converter::convert(__uint_as_float(bits)).storage;
}

// What tensor cores drop of a float, itself rounded. The high half is truncated, not rounded,
// so the largest finite floats stay finite.
__device__ __forceinline__ uint32_t low_half_for_tf32(uint32_t bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xffffe000u)) + 0x1000u;
}

// Adds `term` to `sum` and leaves in `term` what the addition lost, to be carried into the next
// one (Kahan). The error of a sum then does not grow with its length.
__device__ __forceinline__ void add_and_carry(float& sum, float& term) {
  const float total = sum + term;
  term -= total - sum;
  sum = total;
}

}  // namespace pyg::matmul
