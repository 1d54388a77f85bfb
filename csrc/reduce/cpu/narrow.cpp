// Rows that are too narrow to repay a sort go straight to where their int64 index points.
#include <algorithm>
#include <vector>

#include "common/cpu/matrix.h"
#include "common/cpu/parallel.h"
#include "common/cpu/scalar.h"
#include "common/export.h"
#include "common/integer.h"
#include "reduce/cells.h"

namespace pyg::cpu {
namespace {

constexpr int64_t kRun = 1 << 14;  // The fewest rows for one thread.

int64_t cycles(int64_t rows, int64_t width) { return rows * (width + 3); }

// One cell may take millions of rows, and a float stops counting at 2^24.
using Sum = reduction::Sum<double>;

struct Product {
  double value = 1;

  void merge(const Product& other) { value *= other.value; }
};

struct Mean {
  double sum = 0;
  int32_t count = 0;

  void merge(const Mean& other) { sum += other.sum, count += other.count; }
};

// Calls `body(row, column, position)` for some rows, with the position in a matrix of `slots` rows.
template <class Body>
PYG_INLINE void follow(Tensor index, int64_t begin, int64_t end, int64_t width, int64_t slots,
                       Body body) {
  const int64_t* const ids = index.data<int64_t>();
  const auto walk = [&](int64_t columns) PYG_INLINE_LAMBDA {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t id = ids[i];
      if (id < 0 || id >= slots) fail("pyg_lib: an index is out of range");
      for (int64_t j = 0; j < columns; ++j) body(i, j, id * columns + j);
    }
  };
  width == 1 ? walk(1) : walk(width);  // As a constant, it removes the inner loop.
}

// Merges `cell_of(value, row)` of each element into its slot, and writes `finish(cell, position)`.
// Each run of rows has cells of its own. The runs follow from the shapes, so the number of threads
// changes no bit.
template <class T, class CellOf, class Finish>
void scatter(Tensor values, Tensor index, Tensor out, int threads, CellOf cell_of, Finish finish) {
  const Matrix<T> x = matrix<T>(values);
  const int64_t slots = out.size(0), positions = slots * x.columns;
  const int64_t runs = std::clamp<int64_t>(x.rows / std::max(4 * slots, kRun), 1, 16);
  std::vector<decltype(cell_of(0, 0))> cells(runs * positions);
  const auto scatter_run = [&](int64_t run) {
    auto* const mine = cells.data() + run * positions;
    follow(index, x.rows * run / runs, x.rows * (run + 1) / runs, x.columns, slots,
           [=](int64_t i, int64_t j, int64_t position) {
             mine[position].merge(cell_of(x.data[i * x.row_stride + j * x.column_stride], i));
           });
  };
  parallel_for(
      runs, threads, [&](int64_t) { return cycles(x.rows / runs, x.columns); }, scatter_run);
  for (int64_t run = 1; run < runs; ++run) {
    for (int64_t i = 0; i < positions; ++i) cells[i].merge(cells[run * positions + i]);
  }
  T* const results = out.data<T>();
  for (int64_t i = 0; i < positions; ++i) results[i] = T(Compute<T>(finish(cells[i], i)));
}

void narrow_sum(Tensor x, Tensor index, bool is_mean, Tensor out, int threads) {
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = Compute<T>;
    if (is_mean) {
      scatter<T>(
          x, index, out, threads, [](C value, int32_t) { return Mean{value, 1}; },
          [](Mean cell, int64_t) { return cell.sum / std::max(cell.count, 1); });
    } else {
      scatter<T>(
          x, index, out, threads, [](C value, int32_t) { return Sum{value}; },
          [](Sum cell, int64_t) { return cell.value; });
    }
  });
}

void narrow_product(Tensor x, Tensor index, Tensor out, int threads) {
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    scatter<T>(
        x, index, out, threads, [](Compute<T> value, int32_t) { return Product{value}; },
        [](Product cell, int64_t) { return cell.value; });
  });
}

void narrow_extreme(Tensor x, Tensor index, bool is_max, Tensor out, Tensor arg, int threads) {
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = Compute<T>;
    using Cell = reduction::Largest<C>;
    const C sign = is_max ? 1 : -1;  // The smallest is the largest of the negated.
    const auto finish = [&](Cell cell, int64_t position) {
      const bool found = cell.row != Cell::kNoRow;
      arg.data<int64_t>()[position] = found ? cell.row : x.size(0);
      return found ? sign * cell.value : 0;
    };
    scatter<T>(
        x, index, out, threads, [=](C value, int32_t row) { return Cell{sign * value, row}; },
        finish);
  });
}

// out[i] = x[index[i]], both contiguous.
void narrow_gather(Tensor x, Tensor index, Tensor out, int threads) {
  const int64_t rows = out.size(0), width = out.size(1);
  with_floating_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto copy_run = [&](int64_t run) {
      const T* const from = x.data<T>();
      T* const to = out.data<T>();
      follow(index, run * kRun, std::min((run + 1) * kRun, rows), width, x.size(0),
             [=](int64_t i, int64_t j, int64_t position) { to[i * width + j] = from[position]; });
    };
    parallel_for(
        ceil_div(rows, kRun), threads, [&](int64_t) { return cycles(kRun, width); }, copy_run);
  });
}

}  // namespace

PYG_EXPORT(narrow_sum, narrow_sum)
PYG_EXPORT(narrow_product, narrow_product)
PYG_EXPORT(narrow_extreme, narrow_extreme)
PYG_EXPORT(narrow_gather, narrow_gather)

}  // namespace pyg::cpu
