"""The product over the edges of a graph with relations."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import (
    Sizes,
    check_alike,
    check_device,
    check_floating,
    check_ids,
    is_known,
)
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain, autocast_all, has_values, is_jit_tracing
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.passes import REDUCTIONS
from pyg_lib.ops._aggregate.reduce import reduce_edges
from pyg_lib.ops._graph.per_head import per_head
from pyg_lib.ops._graph.plan_checks import PAIR_VECTORS, check_bounds, check_values, name_vectors
from pyg_lib.ops._matmul.products import operands_fit
from pyg_lib.ops._matmul.typed import typed_matmul
from pyg_lib.ops._relational import forms
from pyg_lib.ops._sort.ids import checked_ids, count_up, sort_types
from pyg_lib.ops.plans import RelationPlan

_OP = "relational_matmul"
_Graph = tuple[PairIndex, str]  # With the reduction.


def relational_matmul(
    x: Tensor,
    plan: RelationPlan,
    weight: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """For each destination, adds up its reduced sources under each relation times that matrix.

    ``out[d] = sum(reduce(edge_weight[e] * x[source[e]] for e into d under r) @ weight[r] for r)``

    Args:
        x: The source nodes, [S, K]. Or integers [S] that stand for one-hot rows. An extreme is
            then taken over the rows that they pick of each matrix.
        plan: The graph, on the device of `x`.
        weight: One matrix for each relation, [R, K, M]. Or the B blocks on the diagonal of each,
            [R, B, K / B, M / B].
        edge_weight: A factor for each edge, [E], in the order that the plan was given them. Or
            [E, H] for H heads, each of which has the next M / H columns of the result.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. A mean divides by the number of those
            edges. Equal extremes share their gradient as in `torch.scatter_reduce`.

    Returns:
        The destination nodes, [D, M]; zeros for one with no edges.
    """
    if not torch.jit.is_scripting():
        if not isinstance(plan, RelationPlan):
            raise TypeError(f"{_OP}: 'plan' must be a RelationPlan, but it is a {type(plan)}")
        return _eager((PairIndex(*plan._tensors), reduce), x, weight, edge_weight)[0]
    return torch.ops.pyg._relational_matmul(x, plan._tensors, weight, edge_weight, reduce)


def _relational_matmul(
    x: Tensor, plan: list[Tensor], weight: Tensor, edge_weight: Tensor | None, reduce: str
) -> Tensor:
    if reduce not in REDUCTIONS:
        raise ValueError(f"{_OP}: 'reduce' must be one of {REDUCTIONS}, but it is {reduce!r}")
    index = PairIndex(*plan)
    x, weight, edge_weight = autocast_all((x, weight, edge_weight))
    is_one_hot, has_blocks = _check(x, index, weight, edge_weight)
    if edge_weight is not None and edge_weight.dim() == 2:
        return _with_heads(x, index, weight, edge_weight, reduce)
    if edge_weight is not None:
        edge_weight = index.by_pair(edge_weight)

    if is_one_hot:
        return add_pairs(_look_up(x, index, weight, edge_weight, reduce), index)
    sums = reduce_edges(x, SortedEdges(*index[:7]), edge_weight, reduce)
    if has_blocks:
        return add_pairs(_multiply_blocks(sums, index, weight), index)
    return forms.matmul_into_destinations(weight, sums, *index[7:])


def _with_heads(
    x: Tensor, index: PairIndex, weight: Tensor, edge_weight: Tensor, reduce: str
) -> Tensor:
    if weight.dim() == 4:  # A head may cut across blocks.
        weight = weight.permute(0, 2, 3, 1).diag_embed(0, 1, 3).flatten(3).flatten(1, 2)
    heads, width = edge_weight.shape[1], weight.shape[2]
    if heads == 0 or width % heads:
        raise RuntimeError(
            f"{_OP}: the heads of 'edge_weight' must share the {width} columns of the result "
            f"equally, but it has shape {list(edge_weight.shape)}"
        )
    by_head = weight.unflatten(2, (heads, width // heads)).permute(2, 0, 1, 3).flatten(0, 1)
    plan = list(per_head(_OP, index, heads))
    out = _relational_matmul(x, plan, by_head, edge_weight.flatten(), reduce)
    return out.view(index.destination_ptr.shape[0] - 1, width)


class _Eager(Shortcut):
    """Its second result is the pairs' sums, through which a second derivative reaches `x`."""

    def compose(
        self, graph: _Graph, x: Tensor, weight: Tensor, edge_weight: Tensor | None
    ) -> tuple[Tensor]:
        # A trace would keep the sizes that the steps pass on.
        op = torch.ops.pyg._relational_matmul if is_jit_tracing() else _relational_matmul
        return (op(x, list(graph[0]), weight, edge_weight, graph[1]),)

    def accepts(self, graph: _Graph, x: Tensor, weight: Tensor, edge_weight: Tensor | None) -> bool:
        index, reduce = graph
        return (
            reduce in ("sum", "mean")
            and are_plain(index[:1])
            and operands_fit(x, weight, None, index.source)
            and x.shape[0] + 1 == index.source_ptr.shape[0]
            and weight.shape[0] + 1 == index.relation_ptr.shape[0]
            and (edge_weight is None or _is_like(edge_weight, index.source.shape, x))
        )

    def check(self, graph: _Graph, *tensors: Tensor) -> None:
        check_bounds(_OP, graph[0]._asdict())

    def run(
        self, needs: Arguments, graph: _Graph, x: Tensor, weight: Tensor, edge_weight: Tensor | None
    ) -> tuple[Any, Arguments]:
        (index, reduce), (of_x, of_weight, of_edges) = graph, needs
        out, sums = kernels_for(x).relational.relational_matmul(
            x, weight, edge_weight, index, reduce == "mean"
        )
        saved = (
            x if of_edges else None,
            sums if of_weight else None,
            weight if of_x or of_edges else None,
            edge_weight if of_x else None,
        )
        return (out, sums), saved

    def run_backward(
        self, needs: Arguments, graph: _Graph, saved: Arguments, *grads: Any
    ) -> Arguments:
        (index, reduce), (x, sums, weight, edge_weight), (grad, grad_sums) = graph, saved, grads
        if grad_sums is not None or not _still_fit(index, grad, *saved):
            return self.compose_backward(needs, graph, saved, *grads)
        return kernels_for(grad).relational.relational_matmul_backward(
            grad, x, sums, weight, edge_weight, index, reduce == "mean", needs[0]
        )

    def compose_backward(
        self, needs: Arguments, graph: _Graph, saved: Arguments, *grads: Any
    ) -> Arguments:
        (index, reduce), (x, sums, weight, edge_weight), (grad, grad_sums) = graph, saved, grads
        edges, pairs = (*index[1:7], reduce == "mean"), index[7:]
        grad_x = grad_weight = grad_edges = None
        if grad is not None and sums is not None:
            grad_weight = forms.outer_into_relations(sums, grad, *pairs)
        if grad is not None and weight is not None:
            term = forms.matmul_into_pairs(weight, grad, *pairs)
            grad_sums = term if grad_sums is None else grad_sums + term
        if needs[0]:
            factors = None if edge_weight is None else index.by_pair(edge_weight)
            grad_x = forms.sum_into_sources(factors, grad_sums, *edges)
        if needs[2]:
            grad_edges = index.as_given(forms.dot_along_edges(x, grad_sums, *edges))
        return grad_x, grad_weight, grad_edges


def _still_fit(
    index: PairIndex, grad: Tensor, x: Any, sums: Any, weight: Any, edge_weight: Any
) -> bool:
    """A hook or `.data` can change a saved operand unnoticed. The primitives then say how."""
    like = sums if weight is None else weight
    if like.dim() < 2:
        return False
    k, dtype, device = like.shape[1], grad.dtype, grad.device
    for saved, shape in (
        (weight, (index.relation_ptr.shape[0] - 1, k, grad.shape[1])),
        (sums, (index.destination.shape[0], k)),
        (x, (index.source_ptr.shape[0] - 1, k)),
        (edge_weight, index.source.shape),
    ):
        if saved is not None and (
            saved.shape != shape or saved.dtype is not dtype or saved.device != device
        ):
            return False
    return True


def _is_like(tensor: Tensor, shape: tuple[int, ...], like: Tensor) -> bool:
    return tensor.shape == shape and tensor.dtype is like.dtype and tensor.device == like.device


def _registered(x: Tensor, plan: list[Tensor], *rest: Any) -> Tensor:
    vectors = name_vectors(_OP, PAIR_VECTORS, plan)
    if all(map(has_values, plan)):
        kernels_for(plan[0]).ids.vet(check_values, _OP, vectors)
    return _relational_matmul(x, list(vectors.values()), *rest)


def _check(
    x: Tensor, index: PairIndex, weight: Tensor, edge_weight: Tensor | None
) -> tuple[bool, bool]:
    """Whether `x` is one-hot and `weight` has blocks."""
    is_one_hot = isinstance(x, Tensor) and x.dim() == 1 and not x.is_floating_point()
    has_blocks = isinstance(weight, Tensor) and weight.dim() == 4 and not is_one_hot
    # From this an exporter learns that the two lengths are one, before it guards on either.
    if is_known(index.pair_ptr.shape[0] - 1 != index.destination.shape[0]):
        raise RuntimeError(f"{_OP}: 'plan' is damaged: its vectors differ in their number of pairs")
    sizes = Sizes(_OP)
    sizes["edges"] = index.source.shape[0]
    sizes["sources"] = index.source_ptr.shape[0] - 1
    sizes["relations"] = index.relation_ptr.shape[0] - 1
    if is_one_hot:
        check_ids(_OP, "x", x, ("sources",))
    if has_blocks:
        sizes.bind("weight", weight, ("relations", "blocks", "in / blocks", "out / blocks"))
        sizes["in"] = sizes["blocks"] * sizes["in / blocks"]
    sizes.bind("x", x, ("sources",) if is_one_hot else ("sources", "in"))
    if not has_blocks:
        sizes.bind("weight", weight, ("relations", "in", "out"))
    check_device(_OP, "plan", index.source, "x", x)
    check_device(_OP, "weight", weight, "x", x)
    first = ("weight", weight) if is_one_hot else ("x", x)
    check_floating(_OP, *first)
    check_alike(_OP, "weight", weight, *first)
    if edge_weight is not None:
        has_heads = isinstance(edge_weight, Tensor) and edge_weight.dim() == 2
        sizes.bind("edge_weight", edge_weight, ("edges", "heads") if has_heads else ("edges",))
        check_alike(_OP, "edge_weight", edge_weight, *first)
    return is_one_hot, has_blocks


def _look_up(
    x: Tensor, index: PairIndex, weight: Tensor, edge_weight: Tensor | None, reduce: str
) -> Tensor:
    """A one-hot row picks one row of a matrix, so the rows of all matrices serve as the sources."""
    relations, width, _ = weight.shape
    # A bad entry would name a row of another relation.
    picked = checked_ids(_OP, "x", x, width).index_select(0, index.source)
    row = index.relation().index_select(0, index.pair) * width + picked
    row_ptr, row_order = sort_types(_OP, row, relations * width)
    by_row = row_ptr, row_order, index.pair.index_select(0, row_order)
    by_pair = index.pair_ptr, row.int(), index.pair
    edges = SortedEdges(index.edge_order, *by_pair, *by_row)
    return reduce_edges(weight.flatten(0, 1), edges, edge_weight, reduce)


def _multiply_blocks(sums: Tensor, index: PairIndex, weight: Tensor) -> Tensor:
    """Each block of each relation is a type of its own."""
    pairs, (_, blocks, in_width, out_width) = sums.shape[0], weight.shape
    types = index.relation().unsqueeze(1) * blocks + count_up(blocks, sums)
    rows = sums.reshape(pairs * blocks, in_width)
    products = typed_matmul(rows, types.flatten(), weight.flatten(0, 1))
    return products.reshape(pairs, blocks * out_width)


def add_pairs(products: Tensor, index: PairIndex) -> Tensor:
    """Sums by destination: the way back along edges that lead from there to each pair."""
    pairs, order = products.shape[0], index.destination_order
    by_pair = count_up(pairs + 1, order), index.destination, count_up(pairs, order)
    return forms.sum_into_sources(
        None, products, *by_pair, index.destination_ptr, order, order, False
    )


_eager = _Eager(_OP)
define_composite(
    "_relational_matmul(Tensor x, Tensor[] plan, Tensor weight, Tensor? edge_weight, str reduce) "
    "-> Tensor",
    _registered,
)
