#pragma once

#include <cute/tensor.hpp>

#include "matmul/cuda/shared_tile.cuh"
#include "matmul/cuda/tiling.cuh"

namespace pyg::matmul {

// Hopper's tensor cores through `wgmma`, which reads both operands from shared memory by itself.
// Each four warps take 64 rows of the tile. In TF32 both operands must be depth-major.
template <class Tiling, class A, class B>
class WgmmaEngine {
  using Element = typename Tiling::Element;
  using Value = std::conditional_t<std::is_same_v<Element, float>, cutlass::tfloat32_t, Element>;
  static_assert(Tiling::kWarpM == 16 && Tiling::kWarpN == Tiling::kN);

 public:
  typename Tiling::Results results;

  template <class Initial>
  __device__ void reset(Initial initial) {
    for_each_result<Tiling>([&](int i, int j, int e) { results[i][j][e] = initial(j, e); });
  }

  __device__ void multiply(const Element* a_slice, const Element* b_slice, int /*depths*/) {
    using namespace cute;
    using TileShape = Shape<_64, Int<Tiling::kN>, Int<Tiling::kDepth>>;
    const auto mma =
        make_tiled_mma(GMMA::ss_op_selector<Value, Value, float, TileShape, kMajor<A>, kMajor<B>>(),
                       Layout<Shape<Int<Tiling::kM / 64>, _1, _1>>{});
    // Through a shuffle the compiler knows the index to be uniform, and so the descriptors.
    const auto warpgroup = mma.get_slice(__shfl_sync(~0u, threadIdx.x / 128, 0) * 128);
    const auto a = warpgroup.partition_fragment_A(as_tensor<A, Tiling::kM>(a_slice));
    const auto b = warpgroup.partition_fragment_B(as_tensor<B, Tiling::kN>(b_slice));
    auto c = make_tensor(make_rmem_ptr(&results[0][0][0]), Shape<Int<Tiling::kN / 2>, _1, _1>{});

    warpgroup_fence_operand(c);
    warpgroup_arrive();
    gemm(mma, a, b, c);
    warpgroup_commit_batch();
    warpgroup_wait<0>();  // The other warpgroup keeps the tensor cores busy meanwhile.
    warpgroup_fence_operand(c);
  }

 private:
  template <class Slice>
  static constexpr auto kMajor = Slice::kDepthMajor ? cute::GMMA::Major::K : cute::GMMA::Major::MN;

  // The slice as CuTe's (extent, depth) tensor: panels of 128 bytes are `wgmma`'s own layout.
  template <class Slice, int kExtent>
  __device__ static auto as_tensor(const Element* slice) {
    using namespace cute;
    const auto shape = Shape<Int<kExtent>, Int<Tiling::kDepth>>{};
    const auto data = make_smem_ptr(reinterpret_cast<const Value*>(slice));
    if constexpr (Slice::kDepthMajor) {
      return make_tensor(data, tile_to_shape(GMMA::Layout_K_SW128_Atom<Value>{}, shape));
    } else {
      return make_tensor(data,
                         tile_to_shape(GMMA::Layout_MN_SW128_Atom<Value>{}, shape, Step<_2, _1>{}));
    }
  }
};

}  // namespace pyg::matmul
