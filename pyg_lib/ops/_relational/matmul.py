"""The product over the edges of a graph with relations."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.checks import (
    Sizes,
    check_alike,
    check_device,
    check_floating,
    check_ids,
    is_known,
)
from pyg_lib._runtime.dispatch import define_composite
from pyg_lib._runtime.dtypes import FLOATS
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain, has_values, is_jit_tracing
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.passes import EXTREMES, REDUCTIONS
from pyg_lib.ops._aggregate.reduce import reduce_edges
from pyg_lib.ops._graph.per_head import per_head
from pyg_lib.ops._graph.plan_checks import PAIR_VECTORS, check_bounds, check_values, name_vectors
from pyg_lib.ops._matmul.products import operands_fit
from pyg_lib.ops._relational import forms
from pyg_lib.ops._relational.destinations import add_pairs, of_pairs
from pyg_lib.ops._relational.diagonal import diagonal_gradients, is_diagonal, multiply_diagonals
from pyg_lib.ops._sort.ids import checked_ids, sort_types
from pyg_lib.ops.plans import RelationPlan

_OP = "relational_matmul"
_Graph = tuple[PairIndex, str, Any]  # With the reduction, and the shape of the weight.


def relational_matmul(
    x: Tensor,
    plan: RelationPlan,
    weight: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """For each destination, adds up its reduced sources under each relation times that matrix.

        pair[d, r] = reduce(edge_weight[e] * x[source[e]] for e into d under r)
        out[d] = sum(pair[d, r] @ weight[r] for r)

    Args:
        x: The source nodes, [S, K]. Or integers [S] that stand for one-hot rows. An extreme is
            then taken over the rows that they pick of each matrix.
        plan: The graph, on the device of `x`.
        weight: One matrix for each relation, [R, K, M]. Or the B blocks on the diagonal of each,
            [R, B, K / B, M / B]. A diagonal matrix is K blocks of one entry, [R, K, 1, 1].
        edge_weight: A factor for each edge, [E], in the order that the plan was given them. Or
            [E, H] for H heads, each of which has the next M / H columns of the result.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. A mean divides by the number of those
            edges. Equal extremes share their gradient as in `torch.scatter_reduce`.

    Returns:
        The destination nodes, [D, M]; zeros for one with no edges.

    Raises:
        RuntimeError: If a shape, dtype or device does not fit the others or the plan.
        TypeError: If `plan` is no `RelationPlan`.
        ValueError: For an unknown `reduce`.

    Examples:
        Three nodes send to one, the first two under relation 0:

        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [0, 0, 0]]), torch.tensor([0, 0, 1])
        >>> plan = RelationPlan(edge_index, edge_type, 2, size=(3, 1))
        >>> x, weight = torch.tensor([[1.0], [3.0], [5.0]]), torch.tensor([[[1.0]], [[10.0]]])
        >>> relational_matmul(x, plan, weight, reduce="mean")  # (1 + 3) / 2 + 5 * 10
        tensor([[52.]])
    """
    if not torch.jit.is_scripting():
        if not isinstance(plan, RelationPlan):
            raise TypeError(f"{_OP}: 'plan' must be a RelationPlan, but it is a {type(plan)}")
        shape = tuple(getattr(weight, "shape", ()))  # A `Size` is slow to slice.
        eager = _eager_diagonal if is_diagonal(shape) else _eager
        return eager((PairIndex(*plan._tensors), reduce, shape), x, weight, edge_weight)[0]
    return torch.ops.pyg._relational_matmul(x, plan._tensors, weight, edge_weight, reduce)


def _relational_matmul(
    x: Tensor, plan: list[Tensor], weight: Tensor, edge_weight: Tensor | None, reduce: str
) -> Tensor:
    index = PairIndex(*plan)
    x, weight, edge_weight = autocast_all((x, weight, edge_weight))
    is_one_hot, has_blocks = check(x, index, weight, edge_weight, reduce)
    if edge_weight is not None and edge_weight.dim() == 2:
        return _with_heads(x, index, weight, edge_weight, reduce)
    if edge_weight is not None:
        edge_weight = index.by_pair(edge_weight)

    if is_one_hot:
        return add_pairs(_look_up(x, index, weight, edge_weight, reduce), index)
    if is_diagonal(weight.shape) and reduce not in EXTREMES:
        diagonals = weight.flatten(1)
        return multiply_diagonals(x, index.source, index, diagonals, edge_weight, reduce == "mean")
    sums = reduce_edges(x, index.sorted_edges(), edge_weight, reduce)
    if has_blocks:
        return add_pairs(multiply_blocks(sums, index, weight), index)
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
        index, reduce, _ = graph
        return (
            reduce in ("sum", "mean")
            and are_plain(index[:1])
            and _fit(x, weight, index.source)
            and x.shape[0] + 1 == index.source_ptr.shape[0]
            and weight.shape[0] + 1 == index.relation_ptr.shape[0]
            and (edge_weight is None or _is_like(edge_weight, index.source.shape, x))
        )

    def check(self, graph: _Graph, *tensors: Tensor) -> None:
        check_bounds(_OP, graph[0]._asdict())

    def run(
        self, needs: Arguments, graph: _Graph, x: Tensor, weight: Tensor, edge_weight: Tensor | None
    ) -> tuple[Any, Arguments]:
        (index, reduce, _), (of_x, of_weight, of_edges) = graph, needs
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
        (index, reduce, shape), (x, sums, weight, edge_weight) = graph, saved
        grad, grad_sums = grads
        if grad_sums is not None or not _still_fit(index, shape, grad, saved):
            return self.compose_backward(needs, graph, saved, *grads)
        return kernels_for(grad).relational.relational_matmul_backward(
            grad, x, sums, weight, edge_weight, index, reduce == "mean", needs[0], shape
        )

    def compose_backward(
        self, needs: Arguments, graph: _Graph, saved: Arguments, *grads: Any
    ) -> Arguments:
        (index, reduce, shape), (x, sums, weight, edge_weight) = graph, saved
        (grad, grad_sums), edges = grads, (*index[1:7], reduce == "mean")
        grad_x = grad_weight = grad_edges = term = None
        if grad is not None:
            grad_weight, term = _gradients_of_products(grad, sums, weight, index, shape)
        if term is not None:
            grad_sums = term if grad_sums is None else grad_sums + term
        if needs[0]:
            factors = None if edge_weight is None else index.by_pair(edge_weight)
            grad_x = forms.sum_into_sources(factors, grad_sums, *edges)
        if needs[2]:
            grad_edges = index.as_given(forms.dot_along_edges(x, grad_sums, *edges))
        return grad_x, grad_weight, grad_edges


class _EagerDiagonal(_Eager):
    """It has no sums."""

    def run(
        self, needs: Arguments, graph: _Graph, x: Tensor, weight: Tensor, edge_weight: Tensor | None
    ) -> tuple[Any, Arguments]:
        (index, reduce, _), (of_x, of_weight, of_edges) = graph, needs
        kernel = kernels_for(x).relational.diagonal_matmul
        saved = x if of_weight or of_edges else None, weight if of_x or of_edges else None
        return (kernel(x, weight, edge_weight, index, reduce == "mean"),), (*saved, edge_weight)

    def run_backward(
        self, needs: Arguments, graph: _Graph, saved: Arguments, *grads: Any
    ) -> Arguments:
        (index, reduce, shape), (x, weight, edge_weight), (grad,) = graph, saved, grads
        if needs[2] or not _still_fit(index, shape, grad, (x, None, weight, edge_weight)):
            return self.compose_backward(needs, graph, saved, grad)
        kernel = kernels_for(grad).relational.diagonal_matmul_backward
        return *kernel(grad, x, weight, edge_weight, index, reduce == "mean"), None

    def compose_backward(
        self, needs: Arguments, graph: _Graph, saved: Arguments, *grads: Any
    ) -> Arguments:
        return diagonal_gradients(needs, graph[0], graph[1] == "mean", saved, *grads)


def _fit(x: Tensor, weight: Tensor, index: Tensor) -> bool:
    if x is None or weight is None or weight.dim() != 4:
        return operands_fit(x, weight, None, index)
    _, blocks, k, _ = weight.shape
    fits = _is_like(x, (*x.shape[:1], blocks * k), weight)
    return fits and x.dtype in FLOATS and x.device == index.device


def _still_fit(
    index: PairIndex, weight_shape: tuple[int, ...], grad: Tensor, saved: Arguments
) -> bool:
    """A hook or `.data` can change a saved operand unnoticed. The primitives then say how."""
    (x, sums, weight, edge_weight), k = saved, math.prod(weight_shape[1:-1])
    return (
        (x is None or _is_like(x, (index.source_ptr.shape[0] - 1, k), grad))
        and (sums is None or _is_like(sums, (index.destination.shape[0], k), grad))
        and (weight is None or _is_like(weight, weight_shape, grad))
        and (edge_weight is None or _is_like(edge_weight, index.source.shape, grad))
    )


def _is_like(tensor: Tensor, shape: tuple[int, ...], like: Tensor) -> bool:
    return tensor.shape == shape and tensor.dtype is like.dtype and tensor.device == like.device


def checked_plan(plan: list[Tensor]) -> list[Tensor]:
    """Anyone can call a registered op."""
    vectors = name_vectors(_OP, PAIR_VECTORS, plan)
    if all(map(has_values, plan)):
        kernels_for(plan[0]).ids.vet(check_values, _OP, vectors)
    return list(vectors.values())


def check(
    x: Tensor, index: PairIndex, weight: Tensor, edge_weight: Tensor | None, reduce: str
) -> tuple[bool, bool]:
    """Whether `x` is one-hot and `weight` has blocks."""
    if reduce not in REDUCTIONS:
        raise ValueError(f"{_OP}: 'reduce' must be one of {REDUCTIONS}, but it is {reduce!r}")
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


def multiply_blocks(sums: Tensor, index: PairIndex, weight: Tensor) -> Tensor:
    rows = sums.unflatten(1, weight.shape[1:3])
    return forms.block_matmul(weight, rows, index.relation_ptr, index.destination_order).flatten(1)


def _gradients_of_products(
    grad: Tensor, sums: Any, weight: Any, index: PairIndex, shape: tuple[int, ...]
) -> Arguments:
    """That of the weight if there are `sums`, and that of the sums if there is a `weight`."""
    outer, matmul = forms.outer_into_relations, forms.matmul_into_pairs
    pairs: Arguments = index[7:]
    if len(shape) == 4:
        outer, matmul, pairs = forms.block_outer, forms.block_matmul_back, index[7::3]
        grad = of_pairs(grad, index)
        grad = grad.view(grad.shape[0], *shape[1::2])  # A batch of gradients has no `unflatten`.
        sums = None if sums is None else sums.unflatten(1, shape[1:3])
    rows = index.destination.shape[0], math.prod(shape[1:-1])
    return (
        None if sums is None else outer(sums, grad, *pairs),
        None if weight is None else matmul(weight, grad, *pairs).view(rows),
    )


_eager, _eager_diagonal = _Eager(_OP), _EagerDiagonal(_OP)
define_composite(
    "_relational_matmul(Tensor x, Tensor[] plan, Tensor weight, Tensor? edge_weight, str reduce) "
    "-> Tensor",
    lambda x, plan, *rest: _relational_matmul(x, checked_plan(plan), *rest),
)
