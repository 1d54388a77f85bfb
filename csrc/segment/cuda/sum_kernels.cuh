#pragma once

#include "segment/cuda/sum_plan.cuh"

namespace pyg::segment {

constexpr int kSumThreads = 128;

// One warp's part of both kernels: a chunk, and a tile of columns in vectors of type V.
template <class V>
class SumWarp {
  using T = typename V::Element;
  using C = Compute<T>;
  using Sum = typename V::Wide;
  static constexpr int kLoadsInFlight = 4;

 public:
  __device__ explicit SumWarp(const SumPlan& plan)
      : plan_(plan),
        problem_(plan.problem),
        chunk_(unsigned(warp_index()) / plan.column_tiles),
        tile_(unsigned(warp_index()) % plan.column_tiles),
        column_((tile_ * plan.groups.lanes() + plan.groups.my_lane()) * V::kSize) {}

  __device__ void sum_chunk() const {
    if (chunk_ >= plan_.chunks) return;
    const int64_t start = chunk_ * plan_.chunk_steps, stop = start + plan_.chunk_steps;
    const int64_t before = last_that_holds<int64_t>(
        -1, problem_.segments, [&](int64_t s) { return problem_.offset(s) + s < start; });
    sum_entering(before, start, stop);

    // Each lane looks at one segment. The groups share the short ones and join for the long ones.
    for (unsigned first = before + 1, owned = ~0u; owned == ~0u; first += 32) {
      const int64_t segment = first + lane();
      const bool exists = segment < problem_.segments;
      const int begin = exists ? problem_.offset(segment) : 0;
      const int end = exists ? problem_.offset(segment + 1) : 0;
      owned = __ballot_sync(~0u, exists && begin + segment < stop);
      const unsigned longs = owned & __ballot_sync(~0u, is_long(begin, end));
      sum_short(first, owned & ~longs, begin, end);
      for (unsigned left = longs; left; left &= left - 1) {
        const int i = __ffs(left) - 1;
        sum_long(first + i, __shfl_sync(~0u, begin, i), __shfl_sync(~0u, end, i), stop);
      }
    }
  }

  // The chunks that a segment enters share its columns, so a hub is added by many warps.
  __device__ void add_partials() const {
    const int64_t segment = chunk_ < plan_.chunks ? plan_.entering[chunk_] : SumPlan::kNone;
    if (segment == SumPlan::kNone) return;
    const int begin = problem_.offset(segment), end = problem_.offset(segment + 1);
    const int first_chunk = (begin + segment) / plan_.chunk_steps;
    const int entered = (end - 1 + segment) / plan_.chunk_steps - first_chunk;
    const Groups groups{max(plan_.groups.log2_lanes - (31 - __clz(entered)), 0)};
    const int first_lane = (chunk_ - first_chunk - 1) * groups.lanes();
    if (first_lane >= plan_.groups.lanes()) return;
    const int column = (tile_ * plan_.groups.lanes() + first_lane + groups.my_lane()) * V::kSize;

    Sum sum{};
    const int terms = column < problem_.width ? entered + 1 : 0;
#pragma unroll 8
    for (int term = groups.mine(); term < terms; term += groups.count()) {
      const int row =
          term ? plan_.entering_row(first_chunk + term) : plan_.leaving_row(first_chunk);
      const Sum partial = *partial_at(row, column);
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) sum[i] += partial[i];
    }
    sum = groups.add_across(sum);
    if (groups.mine() == 0) store(segment, column, sum, end - begin);
  }

 private:
  __device__ static bool is_long(int begin, int end) {
    return end - begin > SumPlan::kLongestShort;
  }

  __device__ void sum_entering(int64_t segment, int64_t start, int64_t stop) const {
    const int begin = segment < 0 ? 0 : problem_.offset(segment),
              end = problem_.offset(segment + 1);
    const bool enters =
        segment >= 0 && is_long(begin, end) && begin + segment < start && start < end + segment;
    if (tile_ == 0 && lane() == 0) plan_.entering[chunk_] = enters ? segment : SumPlan::kNone;
    if (!enters) return;
    store_partial(plan_.entering_row(chunk_),
                  sum_together(start - segment, min(stop - segment, int64_t{end})));
  }

  // Lane i holds the bounds of segment `first + i`, which is summed if `chosen` has bit i.
  __device__ void sum_short(unsigned first, unsigned chosen, int my_begin, int my_end) const {
    for (int next = 0; next < 32 && chosen >> next; next += plan_.groups.count()) {
      const int i = next + plan_.groups.mine();
      const int begin = __shfl_sync(~0u, my_begin, i), end = __shfl_sync(~0u, my_end, i);
      if (chosen >> i & 1) store(first + i, column_, sum_entries(begin, end, 1), end - begin);
    }
  }

  __device__ void sum_long(int64_t segment, int begin, int end, int64_t stop) const {
    const Sum sum = sum_together(begin, min(stop - segment, int64_t{end}));
    if (end + segment > stop) return store_partial(plan_.leaving_row(chunk_), sum);
    if (plan_.groups.mine() == 0) store(segment, column_, sum, end - begin);
  }

  __device__ Sum sum_together(unsigned begin, unsigned end) const {
    const Groups groups = plan_.groups;
    return groups.add_across(sum_entries(begin + groups.mine(), end, groups.count()));
  }

  __device__ Sum sum_entries(unsigned begin, unsigned end, unsigned stride) const {
    const Gathered& x = problem_.x;
    Sum sum{};
    if (column_ >= problem_.width) return sum;
    for (unsigned first = begin; first < end; first += kLoadsInFlight * stride) {
      const auto for_each_entry = [&](auto body) {
#pragma unroll
        for (int k = 0; k < kLoadsInFlight; ++k) {
          if (first + k * stride < end) body(k, first + k * stride);
        }
      };
      // In phases, so that all loads of one kind start before any is waited for.
      unsigned rows[kLoadsInFlight];
      Packed<V> loaded[kLoadsInFlight];
      C factors[kLoadsInFlight];
      for_each_entry([&](int k, unsigned entry) { rows[k] = x.row(entry), factors[k] = 1; });
      for_each_entry([&](int k, unsigned) { loaded[k] = x.load<V>(rows[k], column_); });
      if (const T* weights = static_cast<const T*>(problem_.weights)) {
        for_each_entry([&](int k, unsigned entry) { factors[k] = C(weights[entry]); });
      }
      if (x.divisor_ptr) {
        int divisors[kLoadsInFlight];
        for_each_entry([&](int k, unsigned) { divisors[k] = x.divisor(rows[k]); });
        for_each_entry([&](int k, unsigned) { factors[k] /= divisors[k]; });
      }
      for_each_entry([&](int k, unsigned) {
        const V row = unpack<V>(loaded[k]);
#pragma unroll
        for (int i = 0; i < V::kSize; ++i) sum[i] += factors[k] * C(row[i]);
      });
    }
    return sum;
  }

  __device__ void store(unsigned segment, int column, const Sum& sum, int length) const {
    if (column >= problem_.width) return;
    const C share = problem_.is_mean && length > 1 ? C(1) / length : C(1);
    V rounded;
#pragma unroll
    for (int i = 0; i < V::kSize; ++i) rounded[i] = T(sum[i] * share);
    *reinterpret_cast<V*>(problem_.out.at<T>(0, segment, column)) = rounded;
  }

  __device__ void store_partial(int row, const Sum& sum) const {
    if (plan_.groups.mine() == 0 && column_ < problem_.width) *partial_at(row, column_) = sum;
  }

  __device__ Sum* partial_at(int row, int column) const {
    return reinterpret_cast<Sum*>(plan_.partials.at<C>(0, row, column));
  }

  const SumPlan& plan_;
  const SumProblem& problem_;
  const int chunk_, tile_, column_;
};

// It waits for memory, so more warps are worth a few spilled registers.
template <class V>
__global__ void __launch_bounds__(kSumThreads, sizeof(typename V::Element) < 8 ? 8 : 6)
    gather_sum_kernel(const __grid_constant__ SumPlan plan) {
  SumWarp<V>(plan).sum_chunk();
}

template <class V>
__global__ void __launch_bounds__(kSumThreads)
    add_cut_sums_kernel(const __grid_constant__ SumPlan plan) {
  SumWarp<V>(plan).add_partials();
}

}  // namespace pyg::segment
