#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/cpu/parallel.h"
#include "common/export.h"
#include "points/cpu/tree.h"

namespace pyg::points {
namespace {

// For each slot of a tree, its point that is farthest from all chosen ones. A new choice changes
// nothing in a box that is no nearer than that, so late choices visit few nodes.
template <class T>
class Farthest {
 public:
  explicit Farthest(const Tree<T>& tree) : tree_(tree), keys_(tree.top() + 1) {
    // Inverted, the lowest row wins a tie for the highest key.
    for (int level = 0; level <= tree.top(); ++level) {
      for (int64_t slot = 0; slot < tree.size(level); ++slot) {
        keys_[level].push_back(Keys<T>::of(kInfinity<T>, ~tree.first(level, slot)));
      }
    }
  }

  // `row` is any at first, and from then on the last result.
  uint32_t after_choosing(uint32_t row, const T* point) {
    return ~Keys<T>::index(update(tree_.top(), 0, row, point));
  }

 private:
  using Key = typename Keys<T>::Key;

  Key update(int level, int64_t node, uint32_t row, const T* point) {
    T distances[kFanout];
    const int slots =
        __builtin_popcount(tree_.measure(level, node, point, kInfinity<T>, distances));
    Key* const keys = &keys_[level][node * kFanout];
    Key highest = 0;
    for (int i = 0; i < slots; ++i) {
      const Key key = Keys<T>::of(distances[i], Keys<T>::index(keys[i]));
      const bool is_chosen = Keys<T>::index(key) == ~row;
      if (level == 0) {
        // The lowest key puts it behind even the points that coincide with it.
        keys[i] = is_chosen ? 0 : std::min(keys[i], key);
      } else if (key < keys[i] || is_chosen) {
        keys[i] = update(level - 1, node * kFanout + i, row, point);
      }
      highest = std::max(highest, keys[i]);
    }
    return highest;
  }

  const Tree<T>& tree_;
  std::vector<std::vector<Key>> keys_;
};

template <class T>
void choose(Tensor x, int64_t begin, int64_t end, int64_t start, int64_t count, int64_t* out) {
  if (count == 0) return;
  const Tree<T> tree(x.data<T>(), x.size(1), begin, end, count);
  Farthest<T> farthest(tree);
  out[0] = start;
  for (int64_t i = 1; i < count; ++i) {
    out[i] = farthest.after_choosing(out[i - 1], x.data<T>() + out[i - 1] * x.size(1));
  }
}

void farthest_points(Tensor x, Tensor offsets, Tensor out_offsets, Tensor starts, Tensor out,
                     int threads) {
  const int64_t *ptr = offsets.data<int64_t>(), *out_ptr = out_offsets.data<int64_t>();
  const auto kernel = x.dtype() == DType::kFloat64 ? choose<double> : choose<float>;
  cpu::parallel_for(
      starts.size(0), threads, [&](int64_t b) { return 500 * (ptr[b + 1] - ptr[b]); },
      [&](int64_t b) {
        kernel(x, ptr[b], ptr[b + 1], starts.data<int64_t>()[b], out_ptr[b + 1] - out_ptr[b],
               out.data<int64_t>() + out_ptr[b]);
      });
}

}  // namespace

PYG_EXPORT(farthest_points, farthest_points)

}  // namespace pyg::points
