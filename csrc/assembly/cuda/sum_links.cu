// The values of an assembled matrix: for each link, the sum of its edges' scaled weights.
// `protocols/graph.py` defines the arguments. All tensors are contiguous, and `pair_size`
// is given only for a mean.
#include <algorithm>
#include <type_traits>

#include "common/cuda/launch.h"
#include "common/cuda/matrix.h"
#include "common/cuda/scalar.cuh"
#include "common/export.h"

namespace pyg::assembly {
namespace {

// A block lives as long as its link with the most edges, so blocks are small.
constexpr int kThreads = 128;
// A store waits for three loads in turn. With one vector for each thread, too few bytes
// would be under way to keep the memory busy.
constexpr int kVectors = 4;

// Every index is clamped before use, so that even a damaged one stays in bounds.
struct Links {
  const unsigned *destination_ptr, *destination, *edge_ptr, *relation, *position, *pair_size;
  unsigned destinations, count, edges, last_relation, last_position;

  __device__ uint64_t slot(unsigned link, unsigned strip, unsigned strips) const {
    if (strips == 1) return link;
    const unsigned node = min(__ldg(destination + link), destinations - 1);
    const uint64_t first = __ldg(destination_ptr + node), end = __ldg(destination_ptr + node + 1);
    return min(first * (strips - 1) + strip * (end - first) + link, uint64_t{count} * strips - 1);
  }
};

// A group of neighbouring threads takes one piece of one strip of one link. The groups of a block
// take neighbouring links, whose strips are neighbours in the result.
struct Shape {
  unsigned strips, vectors, pieces, log2_lanes;

  Shape(unsigned strips, unsigned vectors) : strips(strips), vectors(vectors), log2_lanes(0) {
    while (kVectors << log2_lanes < vectors && 1 << log2_lanes < kThreads) ++log2_lanes;
    pieces = ceil_div(vectors, kVectors << log2_lanes);
  }

  int64_t blocks(int64_t links) const {
    return ceil_div(links << log2_lanes, kThreads) * strips * pieces;
  }
};

template <class V, class T = typename V::Element>
__global__ void __launch_bounds__(kThreads)
    sum_links_kernel(const Links links, const Shape shape, const V* __restrict__ weight,
                     const T* __restrict__ edge_weight, V* __restrict__ out) {
  const auto [strips, vectors, pieces, log2_lanes] = shape;
  const unsigned lanes = 1 << log2_lanes, part = blockIdx.x % (strips * pieces);
  const unsigned link =
      blockIdx.x / (strips * pieces) * (kThreads >> log2_lanes) + (threadIdx.x >> log2_lanes);
  const unsigned strip = part / pieces;
  const unsigned column = part % pieces * lanes * kVectors + (threadIdx.x & (lanes - 1));
  if (link >= links.count) return;
  const unsigned begin = __ldg(links.edge_ptr + link);
  const unsigned end = min(__ldg(links.edge_ptr + link + 1), links.edges);

  V sums[kVectors] = {};
#pragma unroll 1  // Most links have one edge.
  for (unsigned edge = begin; edge < end; ++edge) {
    // Two rounds of loads, with the division last: no load can be moved up past its branch.
    const uint64_t relation = min(__ldg(links.relation + edge), links.last_relation);
    const unsigned position = min(__ldg(links.position + edge), links.last_position);
    const unsigned divisor = links.pair_size ? __ldg(links.pair_size + edge) : 1;
    const V* row = weight + (relation * strips + strip) * vectors;
    V terms[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) terms[v] = row[min(column + v * lanes, vectors - 1)];
    T scale = edge_weight ? edge_weight[position] : 1;
    if (links.pair_size) scale /= divisor;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
#pragma unroll
      for (int i = 0; i < V::kSize; ++i) sums[v][i] += scale * terms[v][i];
    }
  }

  V* row = out + links.slot(link, strip, strips) * vectors;
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    if (column + v * lanes < vectors) row[column + v * lanes] = sums[v];
  }
}

void sum_links(Tensor weight, Tensor edge_weight, Tensor destination_ptr, Tensor destination,
               Tensor edge_ptr, Tensor relation, Tensor position, Tensor pair_size, Tensor out) {
  if (out.size(0) == 0 || out.size(1) == 0) return;
  const Links links{destination_ptr.data<unsigned>(),
                    destination.data<unsigned>(),
                    edge_ptr.data<unsigned>(),
                    relation.data<unsigned>(),
                    position.data<unsigned>(),
                    pair_size.data<unsigned>(),
                    unsigned(destination_ptr.size(0) - 1),
                    unsigned(destination.size(0)),
                    unsigned(relation.size(0)),
                    last_row(weight, relation),
                    unsigned(edge_weight ? edge_weight.size(0) - 1 : 0)};
  const int bytes = std::min(describe_matrix(weight, 0, 1, 2).vector_bytes,
                             describe_matrix(out, kNoAxis, 0, 1).vector_bytes);
  with_vector_type(out.dtype(), bytes, [&](auto vector) {
    using V = decltype(vector);
    using T = typename V::Element;
    if constexpr (std::is_floating_point_v<T>) {
      const Shape shape(checked_size(weight.size(1)), checked_size(out.size(1)) / V::kSize);
      Device(out.device())
          .launch(sum_links_kernel<V>, shape.blocks(links.count), kThreads, 0, links, shape,
                  weight.data<const V>(), edge_weight.data<const T>(), out.data<V>());
    } else {
      fail("pyg_lib: this kernel takes only float32 and float64");
    }
  });
}

}  // namespace
}  // namespace pyg::assembly

PYG_EXPORT(sum_links, pyg::assembly::sum_links)
