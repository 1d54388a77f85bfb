// Hopper's tensor cores through `wgmma`, which reads its operands from shared memory by itself.
// Each four warps take 64 rows of the tile, and keep the tensor cores busy while the others wait.
// Floats must be depth-major.
#pragma once

#include <cutlass/arch/barrier.h>

#include <cute/tensor.hpp>

#include "matmul/cuda/mainloop/fragment.cuh"
#include "matmul/cuda/mainloop/shared_tile.cuh"
#include "matmul/cuda/mainloop/tiling.cuh"
#include "matmul/cuda/mainloop/turn_slice.cuh"

namespace pyg::matmul {

// What the engines need of CuTe.
template <class Tiling>
struct Warpgroup {
  using Element = typename Tiling::Element;
  using Value = std::conditional_t<std::is_same_v<Element, float>, cutlass::tfloat32_t, Element>;
  using Shape = cute::Shape<cute::_64, cute::Int<Tiling::kN>, cute::Int<Tiling::kDepth>>;
  static_assert(Tiling::kWarpM == 16 && Tiling::kWarpN == Tiling::kN);

  template <class Slice>
  static constexpr auto kMajor = Slice::kDepthMajor ? cute::GMMA::Major::K : cute::GMMA::Major::MN;

  // This warpgroup's share of the block's product.
  template <class Instruction>
  __device__ static auto share(Instruction instruction) {
    using namespace cute;
    const auto mma =
        make_tiled_mma(instruction, Layout<cute::Shape<Int<Tiling::kM / 64>, _1, _1>>{});
    // Through a shuffle the compiler knows the index to be uniform, and so the descriptors.
    return mma.get_slice(__shfl_sync(~0u, threadIdx.x / 128, 0) * 128);
  }

  // A slice as an (extent, depth) tensor: our panels of 128 bytes are `wgmma`'s own layout.
  template <class Slice, int kExtent>
  __device__ static auto as_tensor(const Element* slice) {
    using namespace cute;
    const auto shape = make_shape(Int<kExtent>{}, Int<Tiling::kDepth>{});
    const auto data = make_smem_ptr(reinterpret_cast<const Value*>(slice));
    if constexpr (Slice::kDepthMajor) {
      return make_tensor(data, tile_to_shape(GMMA::Layout_K_SW128_Atom<Value>{}, shape));
    } else {
      return make_tensor(data,
                         tile_to_shape(GMMA::Layout_MN_SW128_Atom<Value>{}, shape, Step<_2, _1>{}));
    }
  }

  // Runs the `wgmma`s that `issue(c)` starts on `sums`, to their end.
  template <class Issue>
  __device__ static void accumulate(typename Tiling::Results& sums, Issue issue) {
    using namespace cute;
    auto c = make_tensor(make_rmem_ptr(&sums[0][0][0]), cute::Shape<Int<Tiling::kN / 2>, _1, _1>{});
    warpgroup_fence_operand(c);
    warpgroup_arrive();
    issue(c);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(c);
  }
};

template <class Tiling, class A, class B>
class WgmmaEngine : public Accumulators<Tiling> {
  using Element = typename Tiling::Element;
  using W = Warpgroup<Tiling>;
  using Value = typename W::Value;

 public:
  __device__ void multiply(const Element* a_slice, const Element* b_slice, int /*depths*/) {
    const auto mma =
        W::share(cute::GMMA::ss_op_selector<Value, Value, float, typename W::Shape,
                                            W::template kMajor<A>, W::template kMajor<B>>());
    const auto a = mma.partition_fragment_A(W::template as_tensor<A, Tiling::kM>(a_slice));
    const auto b = mma.partition_fragment_B(W::template as_tensor<B, Tiling::kN>(b_slice));
    W::accumulate(this->results, [&](auto& c) { cute::gemm(mma, a, b, c); });
  }
};

// Floats with A in registers, where it may have any layout. For 3xTF32 it is split there, while B
// comes split: its slice is followed by the low halves.
template <class Tiling, class A, class B>
class RegisterWgmmaEngine : public Accumulators<Tiling> {
  using W = Warpgroup<Tiling>;
  using Value = typename W::Value;
  static constexpr int kSteps = Tiling::kDepth / 8;
  static constexpr bool kSplits = kIsTriple<typename Tiling::Math>;

 public:
  __device__ RegisterWgmmaEngine() {
    if (threadIdx.x / 128 == 1) pass_turn();
  }

  __device__ void multiply(const float* a_slice, const float* b_slice, int /*depths*/) {
    using namespace cute;
    Fragment high[kSteps], low[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      high[step] = load_fragment<Operand::kA, A>(a_slice, Tiling::warp_row(), 0, 8 * step);
      if constexpr (!kSplits) continue;
      low[step] = high[step].map(low_half_for_tf32);
      // Or the compiler moves this work in among the `wgmma`s, and then waits for each.
      for (uint32_t& bits : low[step].registers) warpgroup_fence_operand(bits);
    }
    const auto mma = W::share(GMMA::rs_op_selector<Value, Value, float, typename W::Shape>());
    const auto a = [](Fragment* part) {
      return make_tensor(make_rmem_ptr<Value>(part), Shape<_4, _1, Int<kSteps>>{});
    };
    const auto b = [&](const float* part) {
      return mma.partition_fragment_B(W::template as_tensor<B, Tiling::kN>(part));
    };
    wait_for_turn();
    W::accumulate(kSplits ? this->terms : this->results, [&](auto& c) {
      if constexpr (kSplits) {
        auto first = mma;
        first.accumulate_ = this->kCarries ? GMMA::ScaleOut::One : GMMA::ScaleOut::Zero;
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          gemm(step ? mma : first, a(low)(_, _, step), b(b_slice)(_, _, step), c);
        }
        gemm(mma, a(high), b(b_slice + Tiling::kN * Tiling::kDepth), c);
      }
      gemm(mma, a(high), b(b_slice), c);
    });
    pass_turn();
    if constexpr (Accumulators<Tiling>::kCarries) {
      this->settle();
    } else if constexpr (kSplits) {  // The next slice overwrites the terms.
      for_each_result<Tiling>(
          [&](int i, int j, int e) { this->results[i][j][e] += this->terms[i][j][e]; });
    }
  }

 private:
  // Left alone, the two warpgroups fall into step, and the tensor cores idle while both split and
  // settle. So they take turns, each waiting at a barrier of its own.
  static_assert(Tiling::kThreads == 256);
  __device__ static void wait_for_turn() {
    cutlass::arch::NamedBarrier::sync(256, threadIdx.x / 128);
  }
  __device__ static void pass_turn() {
    cutlass::arch::NamedBarrier::arrive(256, 1 - threadIdx.x / 128);
  }
};

template <class Tiling>
using TurnedSlice = Slice<float, Tiling::kN, Tiling::kDepth, Major::kDepth>;

// The same where both operands are extent-major. The first warpgroup turns B while the second
// multiplies the slice before, and taking turns orders all their accesses. It was no faster to let
// each turn a half, either one slice ahead or for columns of its own.
template <class Tiling, class A, class B>
class TurningWgmmaEngine : public RegisterWgmmaEngine<Tiling, A, TurnedSlice<Tiling>> {
  using Turned = TurnedSlice<Tiling>;
  static constexpr int kSize = Turned::Tile::kSize;
  static constexpr int kParts = kIsTriple<typename Tiling::Math> ? 2 : 1;

 public:
  static constexpr int kSpareSlices = 2 * kParts;  // Of this slice and of the one before.

  __device__ void take_spare_slices(float* first) { spare_ = first; }

  __device__ void multiply(const float* a_slice, const float* b_slice, int depths) {
    is_odd_ = !is_odd_;
    float* const turned = spare_ + is_odd_ * kParts * kSize;
    if (threadIdx.x < 128) {
      turn_slice<B, Turned, kParts>(b_slice, turned);
      cutlass::arch::fence_view_async_shared();
    }
    RegisterWgmmaEngine<Tiling, A, Turned>::multiply(a_slice, turned, depths);
  }

 private:
  float* spare_;
  int is_odd_ = 0;
};

}  // namespace pyg::matmul
