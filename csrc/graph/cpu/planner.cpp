#include "graph/planner.h"

#include <numeric>

namespace pyg::graph {
namespace {

// On one thread, as the sorts between them are.
struct Loops {
  explicit Loops(Tensor) {}

  template <class Step>
  void for_each(int64_t count, Step step) const {
    for (int64_t i = 0; i < count; ++i) step(i);
  }

  void add_up(int32_t* values, int64_t count) const {
    std::partial_sum(values, values + count, values);
  }
};

}  // namespace

PYG_EXPORT(group_by_destination, group_by_destination<Loops>)
PYG_EXPORT(group_by_pair, group_by_pair<Loops>)
PYG_EXPORT(list_pairs, list_pairs<Loops>)
PYG_EXPORT(move_rows, move_rows<Loops>)

}  // namespace pyg::graph
