#include "relational/edges.h"

namespace pyg::relational {

template <class C>
void describe_edges(const DescribeEdges<C>& given, Tensor) {
  const DescribeEdges<C> step = given;  // No store can change a copy.
  for (int64_t r = 0; r <= step.relations; ++r) step.start_relation(r);
  for (int32_t r = 0; r < step.relations; ++r) {
    for (int64_t edge = step.edge_ptr[r]; edge < step.edge_ptr[r + 1]; ++edge)
      step.describe(edge, r);
  }
}

template void describe_edges(const DescribeEdges<float>&, Tensor);
template void describe_edges(const DescribeEdges<double>&, Tensor);

}  // namespace pyg::relational
