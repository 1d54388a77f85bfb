#include "common/workspace.h"
#include "sort/counting_sort.h"
#include "triples/products.h"

void pyg::sum_by_id(const Options& options, Tensor weights, Picked a, Picked b, Tensor ids,
                    Tensor out) {
  const Workspace ptr = Workspace::ints(out, out.size(0) + 1);
  const Workspace order = Workspace::ints(out, ids.size(0));
  counting_sort(ids, ptr, order);
  sum_in_order(options, weights, a, b, ptr, order, out);
}

PYG_EXPORT(triple_sums, pyg::sum_by_id)
