// Lists the ends of a plan: each pair's destination, and then each edge's source. The plan has both
// by node already, so merging them takes no sort.
#pragma once

#include "common/options.h"
#include "typed_attention/dense.h"

namespace pyg::typed_attention {

// The vectors of a `PairIndex` but its first.
struct Plan {
  int32_t relations, pairs, edges, sources, destinations;
  const int32_t *pair_ptr, *source, *pair, *source_ptr, *source_order, *source_pair, *relation_ptr,
      *destination, *destination_ptr, *destination_order;

  explicit Plan(ArgumentReader& reader) {
    int32_t length;
    const auto next = [&] {
      const Tensor vector = reader.read<Tensor>();
      length = vector.size(0);
      return ints(vector);
    };
    pair_ptr = next(), pairs = length - 1;
    source = next(), pair = next(), edges = length;
    source_ptr = next(), sources = length - 1;
    source_order = next(), source_pair = next();
    relation_ptr = next(), relations = length - 1;
    destination = next(), destination_ptr = next(), destinations = length - 1;
    destination_order = next();
  }

  PYG_PORTABLE int32_t relation_of(int32_t some_pair) const {
    int32_t low = 0;
    for (int32_t high = relations - 1; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      relation_ptr[middle + 1] <= some_pair ? low = middle + 1 : high = middle;
    }
    return low;
  }

  PYG_PORTABLE int32_t pairs_before(int64_t node) const {
    return destination_ptr[node < destinations ? node : destinations];
  }
};

// Step i serves pair i, edge i, node i and relation i, as far as they exist.
struct ListEnds {
  Plan plan;
  int32_t *role_ptr, *node, *role, *node_ptr, *node_order, *node_role;

  PYG_PORTABLE void operator()(int64_t i, int64_t) const {
    const int32_t pairs = plan.pairs, relations = plan.relations;
    if (i < pairs) {
      node[i] = plan.destination[i];
      role[i] = plan.relation_of(i);
      const int32_t pair = plan.destination_order[i];
      const int32_t place = i + plan.source_ptr[plan.destination[pair]];
      node_order[place] = pair;
      node_role[place] = plan.relation_of(pair);
    }
    if (i < plan.edges) {
      node[pairs + i] = plan.source[i];
      role[pairs + i] = relations + plan.relation_of(plan.pair[i]);
      const int32_t edge = plan.source_order[i];
      const int32_t place = i + plan.pairs_before(plan.source[edge] + 1);
      node_order[place] = pairs + edge;
      node_role[place] = relations + plan.relation_of(plan.source_pair[i]);
    }
    if (i <= plan.sources) node_ptr[i] = plan.pairs_before(i) + plan.source_ptr[i];
    if (i < relations) role_ptr[i] = plan.relation_ptr[i];
    if (i <= relations) role_ptr[relations + i] = pairs + plan.pair_ptr[plan.relation_ptr[i]];
  }
};

template <class Steps>
void list_ends(const Options& options, Plan plan, Tensor role_ptr, Tensor node, Tensor role,
               Tensor node_ptr, Tensor node_order, Tensor node_role) {
  const int64_t most = std::max({plan.pairs, plan.edges, plan.sources, plan.relations});
  Steps(options, role_ptr)
      .for_each(most + 1, 1,
                ListEnds{plan, ints(role_ptr), ints(node), ints(role), ints(node_ptr),
                         ints(node_order), ints(node_role)});
}

}  // namespace pyg::typed_attention
