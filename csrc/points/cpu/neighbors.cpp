#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/parallel.h"
#include "common/cpu/results.h"
#include "common/export.h"
#include "points/cpu/tree.h"

namespace pyg::points {
namespace {

constexpr int64_t kBatchQueries = 128;

// Finds the `k` points with the lowest keys below `bound`.
template <class T>
class Search {
 public:
  using Key = typename Keys<T>::Key;

  Search(const Tree<T>& tree, size_t k, Key bound) : tree_(tree), k_(k), bound_(bound) {}

  // In rising order, and valid until the next call.
  const std::vector<Key>& around(const T* query, int64_t skipped_row) {
    query_ = query, skipped_row_ = skipped_row, limit_ = bound_;
    found_.clear();
    if (k_ > 0 && tree_.size(0) > 0) visit(tree_.top(), 0);
    std::sort(found_.begin(), found_.end());
    return found_;
  }

 private:
  void visit(int level, int64_t node) {
    T distances[kFanout];
    Key keys[kFanout];
    uint32_t open = tree_.measure(level, node, query_, Keys<T>::distance(limit_), distances);
    for (uint32_t left = open; left; left &= left - 1) {
      const int i = __builtin_ctz(left);
      keys[i] = Keys<T>::of(distances[i], tree_.first(level, node * kFanout + i));
      if (level == 0 && keys[i] < limit_) keep(keys[i]);
    }
    // A box's key bounds those of its points, which prunes even among coincident ones.
    while (level > 0 && open) {
      int nearest = 0;
      Key lowest = limit_;
      for (uint32_t left = open; left; left &= left - 1) {
        const int i = __builtin_ctz(left);
        open ^= uint32_t{keys[i] >= limit_} << i;
        nearest = keys[i] < lowest ? i : nearest;
        lowest = std::min(lowest, keys[i]);
      }
      if (!open) return;
      open ^= 1u << nearest;
      visit(level - 1, node * kFanout + nearest);
    }
  }

  // Once there are `k` keys, they form a heap with the highest on top.
  void keep(Key key) {
    if (Keys<T>::index(key) == skipped_row_) return;
    if (found_.size() < k_) {
      found_.push_back(key);
      if (found_.size() < k_) return;
      std::make_heap(found_.begin(), found_.end());
    } else {
      size_t hole = 0;
      for (size_t child; (child = 2 * hole + 1) < k_; hole = child) {
        child += child + 1 < k_ && found_[child + 1] > found_[child];
        if (found_[child] < key) break;
        found_[hole] = found_[child];
      }
      found_[hole] = key;
    }
    limit_ = found_[0];
  }

  const Tree<T>& tree_;
  const size_t k_;
  const Key bound_;
  const T* query_;
  int64_t skipped_row_;
  Key limit_;
  std::vector<Key> found_;
};

// Some queries of one example, and their pairs, which start at column `offset` of the result.
struct Batch {
  int64_t example, begin, end, offset = 0;
  std::vector<uint32_t> queries{}, points{};
};

template <class T>
void find(const cpu::Results& results, Tensor x, Tensor y, Tensor x_offsets, Tensor y_offsets,
          int64_t k, T r, bool skip_same, int threads) {
  const int64_t width = x.size(1), examples = x_offsets.size(0) - 1;
  const int64_t *ptr_x = x_offsets.data<int64_t>(), *ptr_y = y_offsets.data<int64_t>();
  const auto bound = r < 0 ? Keys<T>::of(kInfinity<T>, UINT32_MAX) : Keys<T>::of(r * r, 0);

  std::vector<Tree<T>> trees(examples);
  cpu::parallel_for(
      examples, threads, [&](int64_t b) { return 200 * (ptr_x[b + 1] - ptr_x[b]); },
      [&](int64_t b) {
        trees[b] = {x.data<T>(), width, ptr_x[b], ptr_x[b + 1], ptr_y[b + 1] - ptr_y[b]};
      });

  std::vector<Batch> batches;
  for (int64_t b = 0; b < examples; ++b) {
    for (int64_t begin = ptr_y[b]; begin < ptr_y[b + 1]; begin += kBatchQueries) {
      batches.push_back({b, begin, std::min(begin + kBatchQueries, ptr_y[b + 1])});
    }
  }
  const auto for_batches = [&](int64_t query_cycles, auto body) {
    cpu::parallel_for(
        batches.size(), threads,
        [&](int64_t i) { return query_cycles * (batches[i].end - batches[i].begin); },
        [&](int64_t i) { body(batches[i]); });
  };
  for_batches(2000, [&](Batch& batch) {
    Search<T> search(trees[batch.example], k, bound);
    for (int64_t query = batch.begin; query < batch.end; ++query) {
      for (const auto key : search.around(y.data<T>() + query * width, skip_same ? query : -1)) {
        batch.queries.push_back(query);
        batch.points.push_back(Keys<T>::index(key));
      }
    }
  });

  int64_t pairs = 0;
  for (Batch& batch : batches) batch.offset = std::exchange(pairs, pairs + batch.points.size());
  int64_t* const out = results.add(2 * pairs);
  for_batches(50, [&](const Batch& batch) {
    std::copy(batch.queries.begin(), batch.queries.end(), out + batch.offset);
    std::copy(batch.points.begin(), batch.points.end(), out + pairs + batch.offset);
  });
}

// A negative `r` sets no bound.
void neighbors(const cpu::Results& results, Tensor x, Tensor y, Tensor ptr_x, Tensor ptr_y,
               int64_t k, double r, bool skip_same, int threads) {
  if (x.dtype() == DType::kFloat64) {
    find<double>(results, x, y, ptr_x, ptr_y, k, r, skip_same, threads);
  } else {
    find<float>(results, x, y, ptr_x, ptr_y, k, r, skip_same, threads);
  }
}

}  // namespace

PYG_EXPORT(neighbors, neighbors)

}  // namespace pyg::points
