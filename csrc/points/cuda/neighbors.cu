// Exhaustive search. A warp streams the points past a few queries, and holds each query's 32 best
// in order, one to a lane. Longer lists take one more scan for each 32, so nothing limits k.
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "common/cuda/launch.h"
#include "common/cuda/warp.cuh"
#include "common/export.h"
#include "points/own_row.h"

namespace pyg::points {
namespace {

constexpr int kThreads = 128;
// A lane measures this many queries against this many points at a time, which saves loads.
constexpr int kQueries = 4, kPoints = 4;

// The bits of a squared distance. They order as it does, and leave room above infinity.
template <class T>
using Key = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

// `fmin` turns NaN into infinity.
__device__ __forceinline__ Key<float> key_of(float distance) {
  return __float_as_uint(fminf(distance, INFINITY));
}
__device__ __forceinline__ Key<double> key_of(double distance) {
  return __double_as_longlong(fmin(distance, double{INFINITY}));
}

template <class T>
struct Problem {
  const T *x, *y;  // [width, points] and [queries, width]
  const int64_t *ptr_x, *ptr_y;
  int64_t points, queries, width, examples;
  T r;  // Negative for no bound.
  OwnRow own_row;

  __device__ Key<T> bound() const { return r < 0 ? ~Key<T>{0} : key_of(r * r); }
};

// The consecutive queries of a warp. Rows are below 2^31, so no unsigned sum here wraps.
template <class T>
struct Queries {
  const Problem<T>& problem;
  unsigned row[kQueries];                   // Past the last query, that one repeats.
  unsigned begin[kQueries], end[kQueries];  // The points of its example.
  bool skips_own[kQueries];

  __device__ __forceinline__ explicit Queries(const Problem<T>& problem) : problem(problem) {
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      row[q] = min(warp_index() * kQueries + q, problem.queries - 1);
      const int64_t query = row[q];
      const int64_t example = last_that_holds(int64_t{0}, problem.examples,
                                              [&](int64_t b) { return problem.ptr_y[b] <= query; });
      begin[q] = problem.ptr_x[example], end[q] = problem.ptr_x[example + 1];
      skips_own[q] = problem.own_row == OwnRow::kSkipped;
    }
  }

  // Whether a query's own row comes before all others. For all lanes together.
  __device__ __forceinline__ bool own_row_leads(int q) const {
    bool leads = problem.own_row == OwnRow::kFirstIfEqual && row[q] >= begin[q] && row[q] < end[q];
    for (int64_t axis = lane(); leads && axis < problem.width; axis += 32) {
      leads = agree(problem.y[row[q] * problem.width + axis],
                    problem.x[axis * problem.points + row[q]], problem.r >= 0);
    }
    return __all_sync(~0u, leads);
  }

  // All lanes together call `visit(q, point, key)`, for 32 consecutive points at a time, in
  // ascending order. A point that is no candidate for that query has the highest key.
  template <class Visit>
  __device__ __forceinline__ void scan(Visit visit) const {
    const unsigned last = end[kQueries - 1];
    for (unsigned base = begin[0]; base < last; base += 32 * kPoints) {
      T sums[kQueries][kPoints] = {};
      const T* coordinates = problem.x;
      for (int64_t axis = 0; axis < problem.width; ++axis, coordinates += problem.points) {
        T at[kQueries];
#pragma unroll
        for (int q = 0; q < kQueries; ++q) at[q] = __ldg(problem.y + row[q] * problem.width + axis);
#pragma unroll
        for (int p = 0; p < kPoints; ++p) {
          const T value = __ldg(coordinates + min(base + 32 * p + lane(), last - 1));
#pragma unroll
          for (int q = 0; q < kQueries; ++q) {
            sums[q][p] = fma(at[q] - value, at[q] - value, sums[q][p]);
          }
        }
      }
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
#pragma unroll
        for (int p = 0; p < kPoints; ++p) {
          const unsigned point = base + 32 * p + lane();
          const bool is_candidate =
              point >= begin[q] && point < end[q] && !(skips_own[q] && point == row[q]);
          visit(q, point, is_candidate ? key_of(sums[q][p]) : ~Key<T>{0});
        }
      }
    }
  }
};

// The lowest keys that follow a given pair, one to a lane. Points must come in ascending order: an
// equal key then goes behind.
template <class T>
struct Shortlist {
  Key<T> key, limit, after_key = 0;
  unsigned point = 0, from_point = 0;
  int length;

  __device__ __forceinline__ void open(int64_t wanted, Key<T> bound) {
    length = wanted <= 0 ? 0 : wanted < 32 ? wanted : 32;
    key = bound;
    limit = length > 0 ? bound : 0;
  }

  __device__ __forceinline__ void offer(unsigned my_point, Key<T> my_key) {
    if (!__any_sync(~0u, my_key < limit)) return;
    bool waits = my_key > after_key || (my_key == after_key && my_point >= from_point);
    while (const unsigned waiting = __ballot_sync(~0u, waits && my_key < limit)) {
      const unsigned source = __ffs(waiting) - 1;
      waits = waits && lane() != source;
      const Key<T> new_key = __shfl_sync(~0u, my_key, source);
      const Key<T> left_key = __shfl_up_sync(~0u, key, 1);
      const unsigned left_point = __shfl_up_sync(~0u, point, 1);
      if (key > new_key) {
        const bool shifts = lane() > 0 && left_key > new_key;
        key = shifts ? left_key : new_key;
        point = shifts ? left_point : my_point - lane() + source;
      }
      limit = __shfl_sync(~0u, key, length - 1);
    }
  }

  // The next list goes on where this one ends.
  __device__ __forceinline__ void close() {
    after_key = __shfl_sync(~0u, key, 31);
    from_point = __shfl_sync(~0u, point, 31) + 1;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    count_kernel(const __grid_constant__ Problem<T> problem, int64_t k, int64_t* counts) {
  if (warp_index() * kQueries >= problem.queries) return;
  const Queries<T> queries(problem);
  const Key<T> bound = problem.bound();
  unsigned found[kQueries] = {};
  if (problem.r >= 0) queries.scan([&](int q, unsigned, Key<T> key) { found[q] += key < bound; });
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    const int64_t count =
        problem.r >= 0 ? __reduce_add_sync(~0u, found[q]) : queries.end[q] - queries.begin[q];
    if (lane() == 0) counts[queries.row[q]] = min(count, k);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    list_kernel(const __grid_constant__ Problem<T> problem, const int64_t* offsets, int64_t* out) {
  if (warp_index() * kQueries >= problem.queries) return;
  Queries<T> queries(problem);
  const auto write = [&](int q, int64_t column, unsigned point) {
    out[column] = queries.row[q];
    out[offsets[problem.queries] + column] = point;
  };
  int64_t first[kQueries];  // The first column that the scans fill.
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    first[q] = offsets[queries.row[q]];
    if (queries.own_row_leads(q) && first[q] < offsets[queries.row[q] + 1]) {
      if (lane() == 0) write(q, first[q], queries.row[q]);
      ++first[q];
      queries.skips_own[q] = true;
    }
  }

  Shortlist<T> lists[kQueries];
  for (int64_t done = 0;; done += 32) {
    bool has_work = false;
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      lists[q].open(offsets[queries.row[q] + 1] - first[q] - done, problem.bound());
      has_work |= lists[q].length > 0;
    }
    if (!has_work) return;
    queries.scan([&](int q, unsigned point, Key<T> key) { lists[q].offer(point, key); });
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      if (int(lane()) < lists[q].length) write(q, first[q] + done + lane(), lists[q].point);
      lists[q].close();
    }
  }
}

// What both passes take. The offsets arrive checked, and there is a query.
struct Search {
  Tensor x, y, ptr_x, ptr_y;
  double r;
  OwnRow own_row;

  explicit Search(ArgumentReader& reader)
      : x(reader.read<Tensor>()),
        y(reader.read<Tensor>()),
        ptr_x(reader.read<Tensor>()),
        ptr_y(reader.read<Tensor>()),
        r(reader.read<double>()),
        own_row(reader.read<OwnRow>()) {}

  template <class T, class... Rest>
  void launch(void (*kernel)(Problem<T>, Rest...), Rest... rest) const {
    const Problem<T> problem{x.data<T>(),
                             y.data<T>(),
                             ptr_x.data<int64_t>(),
                             ptr_y.data<int64_t>(),
                             x.size(1),
                             y.size(0),
                             y.size(1),
                             ptr_x.size(0) - 1,
                             T(r),
                             own_row};
    Device(y.device())
        .launch(kernel, ceil_div(y.size(0), kQueries * kThreads / 32), kThreads, 0, problem,
                rest...);
  }
};

void count_neighbors(const Search& search, int64_t k, Tensor counts) {
  const auto run = [&](auto kernel) { search.launch(kernel, k, counts.data<int64_t>()); };
  search.y.dtype() == DType::kFloat64 ? run(count_kernel<double>) : run(count_kernel<float>);
}

void list_neighbors(const Search& search, Tensor offsets, Tensor out) {
  const auto run = [&](auto kernel) {
    search.launch(kernel, offsets.data<const int64_t>(), out.data<int64_t>());
  };
  search.y.dtype() == DType::kFloat64 ? run(list_kernel<double>) : run(list_kernel<float>);
}

}  // namespace
}  // namespace pyg::points

PYG_EXPORT(count_neighbors, pyg::points::count_neighbors)
PYG_EXPORT(list_neighbors, pyg::points::list_neighbors)
