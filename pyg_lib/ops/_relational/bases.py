"""`relational_matmul` of one-hot rows with matrices that are combinations of a few bases.

Such matrices have a row for each node, so all of them together can be far larger than both the
bases and the graph.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.checks import Sizes, check_alike
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.modes import is_jit_tracing
from pyg_lib.ops._aggregate.passes import EXTREMES
from pyg_lib.ops._aggregate.reduce import reduce_edges
from pyg_lib.ops._graph import triples
from pyg_lib.ops._matmul.typed import typed_matmul
from pyg_lib.ops._relational.destinations import add_pairs
from pyg_lib.ops._relational.diagonal import multiply_diagonals
from pyg_lib.ops._relational.matmul import check, checked_plan, relational_matmul
from pyg_lib.ops._sort.ids import checked_ids, count_up
from pyg_lib.ops.plans import RelationPlan

_OP = "relational_matmul"


def look_up_in_bases(
    x: Tensor,
    plan: RelationPlan,
    bases: Tensor,
    comp: Tensor,
    edge_weight: Tensor | None,
    reduce: str,
) -> Tensor:
    """For ids `x` [S], and the matrices ``comp @ bases`` of `comp` [R, B] and `bases` [B, K, M]."""
    if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the test.
        if not is_jit_tracing():  # A trace would keep the sizes that the steps pass on.
            return _look_up(x, plan._tensors, bases, comp, edge_weight, reduce)
    return torch.ops.pyg._look_up_in_bases(x, plan._tensors, bases, comp, edge_weight, reduce)


def _look_up(
    x: Tensor,
    plan: list[Tensor],
    bases: Tensor,
    comp: Tensor,
    edge_weight: Tensor | None,
    reduce: str,
) -> Tensor:
    index, sizes = PairIndex(*plan), Sizes(_OP)
    bases, comp, edge_weight = autocast_all((bases, comp, edge_weight))
    sizes.bind("bases", bases, ("bases", "in", "out"))
    sizes.bind("comp", comp, ("relations", "bases"))
    check_alike(_OP, "comp", comp, "bases", bases)
    (count, rows, width), relations = bases.shape, comp.shape[0]
    if _are_few(relations * rows, index, bases):
        weight = (comp @ bases.flatten(1)).unflatten(1, (rows, width))
        return relational_matmul(x, RelationPlan._of(plan), weight, edge_weight, reduce)

    check(x, index, bases.new_empty(()).expand(relations, rows, width), edge_weight, reduce)
    picked = checked_ids(_OP, "x", x, rows).index_select(0, index.source)
    factors = None if edge_weight is None else index.by_pair(edge_weight)
    by_row = bases.transpose(0, 1)
    if reduce in EXTREMES:
        return add_pairs(_extremes(picked, index, by_row, comp, factors, reduce), index)
    # With the bases side by side, a relation scales each one's columns: a diagonal matrix.
    diagonals = comp.unsqueeze(2).expand(relations, count, width).flatten(1)
    out = multiply_diagonals(by_row.flatten(1), picked, index, diagonals, factors, reduce == "mean")
    return out.unflatten(1, (count, width)).sum(1, dtype=out.dtype)


def _are_few(rows: Any, index: PairIndex, bases: Tensor) -> bool:
    """Whether the matrices have no more rows than avoiding them takes. A symbolic size does not
    count, since comparing it would tie a program to it."""
    count, nodes, _ = bases.shape
    destinations, edges = index.destination_ptr.shape[0] - 1, index.source.shape[0]
    limits = count * nodes, count * (nodes + destinations), edges
    return any(isinstance(rows - limit, int) and rows <= limit for limit in limits)


def _extremes(
    picked: Tensor,
    index: PairIndex,
    by_row: Tensor,
    comp: Tensor,
    factors: Tensor | None,
    reduce: str,
) -> Tensor:
    """Of each pair. An extreme is not linear, so each edge first combines its own row."""
    edges = picked.shape[0]
    each = count_up(edges, picked)
    # As a sum of one term, the gradient of this gather needs no atomics.
    shares = triples.sums(None, comp, None, index.of_edges()[1], None, each, edges)
    by_pair = index.edge_order, index.pair_ptr, each, index.pair
    own_rows = SortedEdges(*by_pair, count_up(edges + 1, picked), each, index.pair)
    return reduce_edges(typed_matmul(shares, picked, by_row), own_rows, factors, reduce)


define_composite(
    "_look_up_in_bases(Tensor x, Tensor[] plan, Tensor bases, Tensor comp, Tensor? edge_weight, "
    "str reduce) -> Tensor",
    lambda x, plan, *rest: _look_up(x, checked_plan(plan), *rest),
)
