#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/cpu/parallel.h"
#include "common/cpu/results.h"
#include "common/export.h"
#include "points/cpu/tree.h"
#include "points/own_row.h"

namespace pyg::points {
namespace {

constexpr int64_t kBatchQueries = 64;
// With more axes, boxes prune too little: the queries of a batch then share each leaf in cache.
constexpr int64_t kMaxPrunedWidth = 16;

// Finds, among the nodes that it visits, the `k` points with the lowest keys below `bound`.
template <class T>
class Search {
 public:
  using Key = typename Keys<T>::Key;

  Search(const Tree<T>& tree, const T* query, int64_t skipped_row, size_t k, Key bound)
      : tree_(tree), query_(query), skipped_row_(skipped_row), k_(k), limit_(k > 0 ? bound : 0) {
    found_.reserve(std::min(k, kMaxInOrder));
  }

  // In ascending order.
  const std::vector<Key>& finish() {
    if (k_ > kMaxInOrder) std::sort(found_.begin(), found_.end());
    found_.resize(std::min(found_.size(), k_));
    return found_;
  }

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

 private:
  static constexpr size_t kMaxInOrder = 64;

  // A short list stays in order, with no branch to mispredict. A long one is halved when full.
  void keep(Key key) {
    if (Keys<T>::index(key) == skipped_row_) return;
    if (k_ <= kMaxInOrder) {
      if (found_.size() < k_) found_.push_back(limit_);
      Key* const kept = found_.data();
      for (size_t i = found_.size() - 1; i > 0; --i) {
        kept[i] = std::max(kept[i - 1], std::min(kept[i], key));
      }
      kept[0] = std::min(kept[0], key);
      if (found_.size() == k_) limit_ = found_.back();
    } else if (found_.push_back(key); found_.size() / 2 == k_) {
      std::nth_element(found_.begin(), found_.begin() + k_ - 1, found_.end());
      found_.resize(k_);
      limit_ = found_.back();
    }
  }

  const Tree<T>& tree_;
  const T* query_;
  int64_t skipped_row_;
  size_t k_;
  Key limit_;
  std::vector<Key> found_;
};

// Some queries of one example, and their pairs, which start at column `offset` of the result.
struct Batch {
  int64_t example, begin, end, offset = 0;
  std::vector<uint32_t> queries{}, points{};
};

template <class Body>
void for_batches(std::vector<Batch>& batches, int threads, int64_t query_cycles, Body body) {
  cpu::parallel_for(
      batches.size(), threads,
      [&](int64_t i) { return query_cycles * (batches[i].end - batches[i].begin); },
      [&](int64_t i) { body(batches[i]); });
}

template <class T>
cpu::Writer find(Tensor length, Tensor x, Tensor y, Tensor x_offsets, Tensor y_offsets, int64_t k,
                 T r, OwnRow own_row, int threads) {
  const int64_t width = x.size(1), examples = x_offsets.size(0) - 1;
  const int64_t *ptr_x = x_offsets.data<int64_t>(), *ptr_y = y_offsets.data<int64_t>();
  const auto bound = r < 0 ? Keys<T>::of(kInfinity<T>, UINT32_MAX) : Keys<T>::of(r * r, 0);
  const bool prunes = width <= kMaxPrunedWidth;

  std::vector<Tree<T>> trees(examples);
  cpu::parallel_for(
      examples, threads, [&](int64_t b) { return 200 * (ptr_x[b + 1] - ptr_x[b]); },
      [&](int64_t b) {
        const int64_t searches = prunes ? ptr_y[b + 1] - ptr_y[b] : 0;
        trees[b] = {x.data<T>(), width, ptr_x[b], ptr_x[b + 1], searches};
      });

  std::vector<Batch> batches;
  for (int64_t b = 0; b < examples; ++b) {
    if (ptr_x[b] == ptr_x[b + 1]) continue;
    for (int64_t begin = ptr_y[b]; begin < ptr_y[b + 1]; begin += kBatchQueries) {
      batches.push_back({b, begin, std::min(begin + kBatchQueries, ptr_y[b + 1])});
    }
  }
  const auto own_row_leads = [&](int64_t example, int64_t row) {
    if (own_row != OwnRow::kFirstIfEqual || k == 0) return false;
    if (row < ptr_x[example] || row >= ptr_x[example + 1]) return false;
    const T* query = y.data<T>() + row * width;
    return std::equal(query, query + width, x.data<T>() + row * width,
                      [&](T a, T b) { return agree(a, b, r >= 0); });
  };
  for_batches(batches, threads, 2000, [&](Batch& batch) {
    const Tree<T>& tree = trees[batch.example];
    std::vector<Search<T>> searches;
    bool leads[kBatchQueries];
    for (int64_t query = batch.begin, i = 0; query < batch.end; ++query, ++i) {
      leads[i] = own_row_leads(batch.example, query);
      const int64_t skipped = leads[i] || own_row == OwnRow::kSkipped ? query : -1;
      searches.emplace_back(tree, y.data<T>() + query * width, skipped, k - leads[i], bound);
    }
    const int level = prunes ? tree.top() : 0;
    for (int64_t node = 0; node * kFanout < tree.size(level); ++node) {
      for (Search<T>& search : searches) search.visit(level, node);
    }
    for (int64_t query = batch.begin, i = 0; query < batch.end; ++query, ++i) {
      if (leads[i]) batch.points.push_back(query);
      for (const auto key : searches[i].finish()) batch.points.push_back(Keys<T>::index(key));
      batch.queries.resize(batch.points.size(), query);
    }
  });

  int64_t pairs = 0;
  for (Batch& batch : batches) batch.offset = std::exchange(pairs, pairs + batch.points.size());
  *length.data<int64_t>() = 2 * pairs;
  return cpu::Writer([batches = std::move(batches), pairs, threads](cpu::Results results) mutable {
    int64_t* const out = results.next();
    for_batches(batches, threads, 50, [&](const Batch& batch) {
      std::copy(batch.queries.begin(), batch.queries.end(), out + batch.offset);
      std::copy(batch.points.begin(), batch.points.end(), out + pairs + batch.offset);
    });
  });
}

// A negative `r` sets no bound.
cpu::Writer neighbors(Tensor length, Tensor x, Tensor y, Tensor ptr_x, Tensor ptr_y, int64_t k,
                      double r, OwnRow own_row, int threads) {
  if (x.dtype() == DType::kFloat64) {
    return find<double>(length, x, y, ptr_x, ptr_y, k, r, own_row, threads);
  }
  return find<float>(length, x, y, ptr_x, ptr_y, k, r, own_row, threads);
}

}  // namespace

PYG_EXPORT(neighbors, neighbors)

}  // namespace pyg::points
