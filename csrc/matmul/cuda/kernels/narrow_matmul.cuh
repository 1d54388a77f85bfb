// segment_matmul for narrow rows that are spans, of any width and alignment.
//
// A block keeps all weights of one type, in the order of their fragments. Each warp has one stage,
// through which its rows come and their results leave, while L2 fetches its next rows. So the warps
// meet only when the type changes. A second stage would halve the warps, and was no faster.
#pragma once

#include "matmul/cuda/epilogue/infinities.cuh"
#include "matmul/cuda/mainloop/engine_span.cuh"
#include "matmul/cuda/scheduler/matmul_plan.cuh"

namespace pyg::matmul {

// Then the weights and the stages fit, and the offsets within a type's weights take 32 bits.
inline bool narrow_matmul_can_run(const MatmulProblem& p) {
  return std::max(p.in_width, p.out_width) <= 128 && p.weight.row_stride < 1 << 24 &&
         is_span(p.x, p.x_index, p.in_width) && is_span(p.out, p.out_index, p.out_width);
}

// Shared memory follows the widths, so that narrower rows have more warps to fetch them.
// It holds the bias, the weights and the stages.
template <class Tiling>
struct NarrowLayout {
  using Element = typename Tiling::Element;
  static constexpr int kStep = NarrowEngine<Tiling>::kStep, kLine = kSpanLine / sizeof(Element);
  int steps, column_pairs, stage_size;

  __host__ __device__ explicit NarrowLayout(const MatmulProblem& problem)
      : steps(ceil_div(problem.in_width, kStep)),
        column_pairs(ceil_div(problem.out_width, 16)),
        // With room for the skew, and for a last step that reads past the last row.
        stage_size(round_up(
            Tiling::kWarpM * max(problem.in_width, problem.out_width) + kLine + kStep, kLine)) {}

  __host__ __device__ int fragments() const { return steps * column_pairs; }

  int bytes() const {
    return sizeof(float) * Tiling::kN + sizeof(Fragment) * 32 * fragments() +
           sizeof(Element) * Tiling::kWarps * stage_size;
  }
};

template <class Tiling>
class NarrowMatmulBlock {
  using Element = typename Tiling::Element;
  using Engine = NarrowEngine<Tiling>;
  static constexpr int kWarpM = Tiling::kWarpM, kStep = Engine::kStep, kPacked = Engine::kPacked;
  static constexpr int kRoundSteps = 64 / kWarpM;  // Their rows fill 16 registers.

  struct Tile {
    int64_t row;
    int type, rows;  // The last of the block's tiles is followed by one without rows.

    __device__ int64_t warp_row() const { return row + Tiling::warp_row(); }
    __device__ int warp_rows() const { return min(rows - Tiling::warp_row(), kWarpM); }
  };

 public:
  __device__ explicit NarrowMatmulBlock(const MatmulPlan& plan)
      : plan_(plan), problem_(plan.problem), layout_(plan.problem) {}

  __device__ void run() {
    Tile tile = next_tile();
    for (int type = -1; tile.rows > 0;) {
      const Element* const rows = rows_of(problem_.x, tile);
      const int count = tile.warp_rows() * problem_.in_width;
      const Element* const limit = problem_.x.at<Element>(0, problem_.segments.rows, 0);
      if (count > 0) load_span<32>(stage(), rows, count, count, limit);
      commit_group();
      const Tile next = next_tile();
      prefetch_span(rows_of(problem_.x, next), next.warp_rows() * problem_.in_width);
      if (tile.type != type) arrange_weights(type = tile.type);
      wait_group<0>();
      __syncwarp();
      if (count > 0) {
        multiply(stage() + skew_of(rows));
        if constexpr (kIsTriple<typename Tiling::Math>) restore_infinities(tile);
        store(tile);
      }
      tile = next;
    }
  }

 private:
  __device__ float* bias() const { return &shared_storage<float>(); }
  __device__ uint4* weights() const { return reinterpret_cast<uint4*>(bias() + Tiling::kN); }

  __device__ Element* stage() const {
    return reinterpret_cast<Element*>(weights() + 32 * layout_.fragments()) +
           threadIdx.x / 32 * layout_.stage_size;
  }

  __device__ static Element* rows_of(const Matrix& matrix, const Tile& tile) {
    return matrix.at<Element>(0, tile.warp_row(), 0);
  }

  __device__ Tile next_tile() {
    const bool exists = walk_.advance(plan_, blockIdx.x);
    return {walk_.row, walk_.type(), exists ? walk_.rows : 0};
  }

  // Straight from global memory, in any layout. Other blocks hide the wait.
  __device__ void arrange_weights(int type) const {
    const MatmulProblem& p = problem_;
    const Element* const first = p.weight.at<Element>(type, 0, 0);
    const unsigned depth_stride = p.weight_is_transposed ? 1 : p.weight.row_stride;
    const unsigned column_stride = p.weight_is_transposed ? p.weight.row_stride : 1;
    const int lane = fresh_lane();
    __syncthreads();
    if (threadIdx.x < Tiling::kN) {
      const bool exists = p.bias.data && threadIdx.x < p.out_width;
      bias()[threadIdx.x] = exists ? float(*p.bias.at<Element>(type, 0, threadIdx.x)) : 0;
    }
#pragma unroll 1
    for (int step = threadIdx.x / 32; step < layout_.steps; step += Tiling::kWarps) {
      Fragment loaded[Tiling::kN / 16];
#pragma unroll
      for (int pair = 0; pair < Tiling::kN / 16; ++pair) {
        loaded[pair] = make_fragment<Operand::kB>([&](int extent, int half) {
          const int column = min(16 * pair + extent + lane / 4, p.out_width - 1);
          const int depth = kStep * step + depth_in_step(lane, half);
          const uint32_t bits = pack_register<Element>([&](int e) {
            return first[min(depth + e, p.in_width - 1) * depth_stride + column * column_stride];
          });
          return bits & within_width(depth);
        });
      }
#pragma unroll
      for (int pair = 0; pair < Tiling::kN / 16; ++pair) {
        const auto& [a, b, c, d] = loaded[pair].registers;
        if (pair < layout_.column_pairs) *fragment_at(step, pair) = {a, b, c, d};
      }
    }
    __syncthreads();
  }

  __device__ uint4* fragment_at(int step, int pair) const {
    return weights() + (step * layout_.column_pairs + pair) * 32 + lane();
  }

  __device__ static int depth_in_step(int lane, int half) {
    return (4 * half + lane % 4) * kPacked;
  }

  // The bits of the register for `depth` that belong to the product.
  __device__ uint32_t within_width(int depth) const {
    return depth + kPacked <= problem_.in_width ? ~0u : depth < problem_.in_width ? 0xffffu : 0;
  }

  __device__ void multiply(const Element* rows) {
    const float2* pairs = reinterpret_cast<const float2*>(bias()) + lane() % 4;
    const auto initial = [&](int j, int e) { return e % 2 ? pairs[4 * j].y : pairs[4 * j].x; };
    problem_.bias.data ? engine_.reset(initial) : engine_.clear();
    int step = 0;
#pragma unroll 1
    for (; step + kRoundSteps <= layout_.steps; step += kRoundSteps) {
      round<kRoundSteps>(rows, step);
    }
    if constexpr (kRoundSteps == 4) {
      if (layout_.steps - step == 3) round<3>(rows, step);
      if (layout_.steps - step == 2) round<2>(rows, step);
    }
    if (layout_.steps - step == 1) round<1>(rows, step);
  }

  template <int kSteps>
  __device__ void round(const Element* rows, int first_step) {
    const int lane = fresh_lane(), width = problem_.in_width, first_depth = kStep * first_step;
    Fragment a[kSteps][kWarpM / 16];
    const auto load = [&](auto read) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int i = 0; i < kWarpM / 16; ++i) {
          a[step][i] = make_fragment<Operand::kA>([&](int extent, int half) {
            const int depth = first_depth + kStep * step + depth_in_step(lane, half);
            const uint32_t bits = read(rows + (16 * i + extent + lane / 4) * width + depth);
            if (step + 1 < kSteps) return bits;
            // Past its end lies the next row, whose NaN would survive a weight of zero.
            return bits & within_width(depth);
          });
        }
      }
    };
    if (kPacked == 1 || problem_.x.vector_bytes >= 4) {
      load([](const Element* at) { return *reinterpret_cast<const uint32_t*>(at); });
    } else {
      load([](const Element* at) { return pack_register<Element>([&](int e) { return at[e]; }); });
    }
    const auto b = [&](int step, int j) {
      const uint4 stored = *fragment_at(first_step + step, j / 2);
      return Fragment{stored.x, stored.y, stored.z, stored.w};
    };
    engine_.round(a, b, problem_.out_width);
  }

  __device__ void restore_infinities(const Tile& tile) {
    if (are_all_finite<Tiling>(engine_.results)) return;
    redo_non_finite<Tiling>(engine_.results, tile.rows, problem_.out_width, [&](int i, int j) {
      return plain_result<1>(problem_, tile.type, tile.row + i, j);
    });
  }

  __device__ void store(const Tile& tile) const {
    const int lane = fresh_lane(), width = problem_.out_width, column = lane % 4 * 2;
    Element* const out = rows_of(problem_.out, tile);
    Element* const mine = stage() + skew_of(out) + lane / 4 * width + column;
    __syncwarp();
    for_each_result<Tiling>([&](int i, int j, int e) {
      const Element result(engine_.results[i][j][e]);
      const int down = 16 * i + e / 2 * 8, across = 8 * j + e % 2;
      if (across < width - column) mine[down * width + across] = result;
    });
    __syncwarp();
    store_span(out, stage(), tile.warp_rows() * width);
    __syncwarp();
  }

  const MatmulPlan& plan_;
  const MatmulProblem& problem_;
  const NarrowLayout<Tiling> layout_;
  TileWalk<Tiling> walk_;
  Engine engine_;
};

template <class Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kBlocks)
    narrow_matmul_kernel(const __grid_constant__ MatmulPlan plan) {
  assert_valid(plan.problem.segments, Op::kMatmul);
  NarrowMatmulBlock<Tiling>(plan).run();
}

template <class Tiling>
void launch_narrow_matmul(const MatmulProblem& problem, const Device& device) {
  constexpr auto kKernel = narrow_matmul_kernel<Tiling>;
  const int bytes = NarrowLayout<Tiling>(problem).bytes();
  device.allow<kKernel>(kSm80SharedBytes);
  const int resident = std::min(Tiling::kBlocks, device.blocks_that_fit_an_sm(bytes));
  const MatmulPlan plan = plan_matmul<Tiling>(problem, resident * device.sms());
  device.launch(kKernel, plan.teams, Tiling::kThreads, bytes, plan);
  count_launch<Tiling>();
}

}  // namespace pyg::matmul
