// A k-d tree with 32 children to a node, so that one pass of vector code measures a whole node.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/cpu/isa.h"
#include "common/integer.h"

namespace pyg::points {

constexpr int kFanout = 32;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// A squared distance and an index as one integer, which orders by the first and then the second.
template <class T>
struct Keys {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Key = std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>;

  static Key of(T distance, uint32_t index) {
    Bits bits;
    std::memcpy(&bits, &distance, sizeof(T));
    return Key{bits} << 32 | index;
  }
  static T distance(Key key) {
    const Bits bits = key >> 32;
    T value;
    std::memcpy(&value, &bits, sizeof(T));
    return value;
  }
  static uint32_t index(Key key) { return key; }
};

// Points and boxes take the same roundings, so no point comes out nearer than its box.
template <class T, int kBytes, bool kBoxes>
PYG_INLINE void measure_node(const T* low, const T* high, const T* query, int64_t width, T limit,
                             T* distances, uint32_t* within) {
  using V = cpu::Vector<T, kBytes>;
  constexpr int kLanes = kBytes / sizeof(T), kVectors = kFanout / kLanes;
  V sums[kVectors] = {};
  for (int64_t axis = 0; axis < width; ++axis, low += kFanout, high += kFanout) {
    const V at = query[axis] - V{};
    for (int v = 0; v < kVectors; ++v) {
      V nearest, upper;
      cpu::load(nearest, low + v * kLanes);
      if constexpr (kBoxes) {
        cpu::load(upper, high + v * kLanes);
        nearest = at < nearest ? nearest : at;
        nearest = upper < nearest ? upper : nearest;
      }
      sums[v] += (at - nearest) * (at - nearest);
    }
  }
  const V infinity = kInfinity<T> - V{};
  for (int v = 0; v < kVectors; ++v) {
    cpu::store(distances + v * kLanes, sums[v] < infinity ? sums[v] : infinity);
  }
  uint32_t mask = 0;
  for (int i = 0; i < kFanout; ++i) mask |= uint32_t{distances[i] <= limit} << i;
  *within = mask;
}

// Level 0 lists the points. Slot n of each higher level is the box around node n of the one below,
// which is its slots 32n to 32n + 31. The top level has one node.
template <class T>
class Tree {
 public:
  Tree() = default;

  // Of the rows [begin, end) of `points`, for about `searches` searches.
  Tree(const T* points, int64_t width, int64_t begin, int64_t end, int64_t searches)
      : width_(width) {
    std::vector<Entry> order(end - begin);
    for (int64_t row = begin; row < end; ++row) order[row - begin].second = row;
    // Any order gives the same answers, and a few full scans cost less than arranging.
    if (searches > 64) arrange(points, order.data(), order.size());

    add_level(order.size());
    for (size_t slot = 0; slot < order.size(); ++slot) {
      const uint32_t row = levels_[0].first[slot] = order[slot].second;
      for (int64_t axis = 0; axis < width; ++axis) {
        levels_[0].low[offset(slot, axis)] = points[row * width + axis];
      }
    }
    while (size(top()) > kFanout) add_boxes();
  }

  int top() const { return levels_.size() - 1; }
  int64_t size(int level) const { return levels_[level].first.size(); }
  // The lowest row in a slot.
  uint32_t first(int level, int64_t slot) const { return levels_[level].first[slot]; }

  // Writes the squared distances to the slots of a node, with infinity for NaN. Returns a bit for
  // each slot that is no farther than `limit`.
  uint32_t measure(int level, int64_t node, const T* query, T limit, T* distances) const {
    const T* low = levels_[level].low.data() + offset(node * kFanout, 0);
    const T* high = highs(level).data() + offset(node * kFanout, 0);
    uint32_t within;
    cpu::with_isa([&](auto isa) {
      using Isa = decltype(isa);
      const auto run = [&](auto has_boxes) {
        Isa::template call<measure_node<T, Isa::kVectorBytes, decltype(has_boxes)::value>>(
            low, high, query, width_, limit, distances, &within);
      };
      level > 0 ? run(std::true_type{}) : run(std::false_type{});
    });
    const int64_t slots = size(level) - node * kFanout;
    return slots < kFanout ? within & ((1u << slots) - 1) : within;
  }

 private:
  using Entry = std::pair<T, uint32_t>;  // A coordinate, and its row.
  struct Level {
    std::vector<T> low, high;  // [node, axis, slot]. Points have no `high`.
    std::vector<uint32_t> first;
  };

  int64_t offset(int64_t slot, int64_t axis) const {
    return (slot / kFanout * width_ + axis) * kFanout + slot % kFanout;
  }
  const std::vector<T>& highs(int level) const {
    return level == 0 ? levels_[0].low : levels_[level].high;
  }

  // Cuts at powers of two, so that every node is a cell of the k-d tree.
  void arrange(const T* points, Entry* entries, int64_t count) const {
    if (count <= kFanout || width_ == 0) return;
    const int64_t axis = widest_axis(points, entries, count);
    for (int64_t i = 0; i < count; ++i) {
      const T value = points[entries[i].second * width_ + axis];
      entries[i].first = std::isnan(value) ? kInfinity<T> : value;
    }
    int64_t cut = kFanout;
    while (2 * cut < count) cut *= 2;
    std::nth_element(entries, entries + cut, entries + count);
    arrange(points, entries, cut);
    arrange(points, entries + cut, count - cut);
  }

  // Judged by a sample.
  int64_t widest_axis(const T* points, const Entry* entries, int64_t count) const {
    std::pair<T, int64_t> widest{0, 0};
    for (int64_t axis = 0; axis < width_; ++axis) {
      T low = kInfinity<T>, high = -low;
      for (int64_t i = 0; i < count; i += count / kFanout) {
        const T value = points[entries[i].second * width_ + axis];
        low = std::min(low, value), high = std::max(high, value);
      }
      if (high - low > widest.first) widest = {high - low, axis};
    }
    return widest.second;
  }

  void add_level(int64_t slots) {
    const int64_t values = round_up(slots, kFanout) * width_;
    levels_.push_back({std::vector<T>(values, kInfinity<T>),
                       std::vector<T>(levels_.empty() ? 0 : values, -kInfinity<T>),
                       std::vector<uint32_t>(slots, UINT32_MAX)});
  }

  void add_boxes() {
    const int below = top();
    add_level(ceil_div(size(below), kFanout));
    Level& boxes = levels_.back();
    for (int64_t slot = 0; slot < size(below); ++slot) {
      const int64_t box = slot / kFanout;
      boxes.first[box] = std::min(boxes.first[box], first(below, slot));
      for (int64_t axis = 0; axis < width_; ++axis) {
        const int64_t to = offset(box, axis), from = offset(slot, axis);
        boxes.low[to] = std::min(boxes.low[to], levels_[below].low[from]);
        boxes.high[to] = std::max(boxes.high[to], highs(below)[from]);
      }
    }
  }

  int64_t width_ = 0;
  std::vector<Level> levels_;
};

}  // namespace pyg::points
