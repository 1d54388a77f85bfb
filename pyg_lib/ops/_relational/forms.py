"""The two steps of `relational_matmul`, each with its derivatives."""

from typing import Any

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib.ops._graph.trilinear import Form, Operand
from pyg_lib.ops._sort.ids import prepare_ptr

_OP = "relational_matmul"

# The sum over edges of edge_weight[e] * (x[source[e]] · sums[pair[e]]). With `mean`, each term is
# divided by the number of edges in its pair.
_edges = Form(
    _OP,
    [
        Operand("edge_weight", ("edges",), is_optional=True),
        Operand("x", ("sources", "in")),
        Operand("sums", ("pairs", "in")),
    ],
    ("pair_ptr", "source", "pair", "source_ptr", "source_order", "source_pair"),
    "mean",
)


def _sum_into_pairs(edge_weight: Tensor | None, x: Tensor, *structure: Any) -> Tensor:
    pair_ptr, source, *_, mean = structure
    weights = None if edge_weight is None else edge_weight.contiguous()
    return kernels_for(x).gather.gather_sum(x, pair_ptr, source, weights, mean)


def _sum_into_sources(edge_weight: Tensor | None, sums: Tensor, *structure: Any) -> Tensor:
    pair_ptr, _, _, source_ptr, source_order, source_pair, mean = structure
    weights = None if edge_weight is None else edge_weight.index_select(0, source_order)
    return kernels_for(sums).gather.gather_sum(
        sums, source_ptr, source_pair, weights, divisor_ptr=pair_ptr if mean else None
    )


def _dot_along_edges(x: Tensor, sums: Tensor, *structure: Any) -> Tensor:
    pair_ptr, source, pair, *_, mean = structure
    return kernels_for(x).gather.gather_dot(x, source, sums, pair, pair_ptr if mean else None)


dot_along_edges = _edges.define(0, _dot_along_edges)
sum_into_sources = _edges.define(1, _sum_into_sources)
sum_into_pairs = _edges.define(2, _sum_into_pairs)

# The sum over pairs of x[p] @ weight[relation of p] @ out[destination[p]].
_pairs = Form(
    _OP,
    [
        Operand("weight", ("relations", "in", "out")),
        Operand("x", ("pairs", "in")),
        Operand("out", ("destinations", "out")),
    ],
    ("relation_ptr", "destination", "destination_ptr", "destination_order"),
)


def _matmul_into_destinations(weight: Tensor, x: Tensor, *structure: Any) -> Tensor:
    ptr, _, destination_ptr, destination_order = structure
    kernels = kernels_for(x)
    products = kernels.matmul.segment_matmul(x, prepare_ptr(_OP, ptr, "plan", x), weight, None)
    return kernels.gather.gather_sum(products, destination_ptr, destination_order)


def _matmul_into_pairs(weight: Tensor, out: Tensor, *structure: Any) -> Tensor:
    ptr, destination, *_ = structure
    ptr = prepare_ptr(_OP, ptr, "plan", destination)
    return kernels_for(out).matmul.segment_matmul(out, ptr, weight.mT, None, x_index=destination)


def _outer_into_relations(x: Tensor, out: Tensor, *structure: Any) -> Tensor:
    ptr, destination, *_ = structure
    ptr = prepare_ptr(_OP, ptr, "plan", x)
    return kernels_for(x).matmul.segment_outer(x, ptr, out, False, b_index=destination)[0]


outer_into_relations = _pairs.define(0, _outer_into_relations)
matmul_into_pairs = _pairs.define(1, _matmul_into_pairs)
matmul_into_destinations = _pairs.define(2, _matmul_into_destinations)

# The sum over pairs and blocks of x[p, b] @ weight[relation of p, b] @ out[p, b].
_blocks = Form(
    _OP,
    [
        Operand("weight", ("relations", "blocks", "in / blocks", "out / blocks")),
        Operand("x", ("pairs", "blocks", "in / blocks")),
        Operand("out", ("pairs", "blocks", "out / blocks")),
    ],
    ("relation_ptr", "destination_order"),  # The second only counts the pairs.
)


def _block_outer(x: Tensor, out: Tensor, ptr: Tensor, _: Tensor) -> Tensor:
    return kernels_for(x).blocks.block_outer(x, ptr, out)


def _block_matmul_back(weight: Tensor, out: Tensor, ptr: Tensor, _: Tensor) -> Tensor:
    return kernels_for(out).blocks.block_matmul(out, ptr, weight.mT)


def _block_matmul(weight: Tensor, x: Tensor, ptr: Tensor, _: Tensor) -> Tensor:
    return kernels_for(x).blocks.block_matmul(x, ptr, weight)


block_outer = _blocks.define(0, _block_outer)
block_matmul_back = _blocks.define(1, _block_matmul_back)
block_matmul = _blocks.define(2, _block_matmul)
