"""From the rows of nodes to those of their pairs, and back."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.dtypes import cast
from pyg_lib._runtime.modes import are_plain, is_intercepted, without_autocast
from pyg_lib.ops._aggregate.flat_graph import join
from pyg_lib.ops._aggregate.joined import Parts, check_forms, forms
from pyg_lib.ops._attention.ends import Pairs
from pyg_lib.ops._attention.segments import Segments
from pyg_lib.ops._relational.forms import matmul_into_destinations, outer_into_relations


class Projection(NamedTuple):
    pairs: Pairs
    """Their nodes are the first rows of the inputs, laid end to end."""
    weight: Tensor
    """[relations, out, in]."""
    bias: Tensor | None


def project(
    op: str,
    outputs: Parts,
    readers: Sequence[set[int]],
    inputs: Sequence[Tensor],
    projections: Sequence[Projection],
) -> Sequence[Tensor]:
    """A row for each pair of each projection, the first of which spans all inputs.

    An input gets a gradient only if one of its `readers` among the `outputs` does.
    """
    pairs, weights, biases = zip(*projections, strict=True)
    return _project(op, outputs, readers, pairs, *weights, *biases, *inputs)


class _Project(torch.autograd.Function):
    """Joins the inputs again in backward: their copy would be as large as a layer's result."""

    @staticmethod
    def forward(
        ctx: Any,
        op: str,
        outputs: Parts,
        readers: Sequence[set[int]],
        ends: Sequence[Pairs],
        *tensors: Any,
    ) -> Any:
        weights, biases, inputs = _cut(tensors, len(ends))
        outputs.trained.update(*compress(readers, _cut(ctx.needs_input_grad[4:], len(ends))[2]))
        ctx.structure, ctx.forms = (op, outputs, readers), forms(tensors)
        ctx.save_for_backward(*tensors, *chain(*ends))  # Backward frees only what is saved.
        ctx.set_materialize_grads(False)
        x, multiply = cast(join(inputs), weights[0].dtype), kernels_for(inputs[0]).matmul
        return tuple(
            multiply.segment_matmul(x, pairs.relation_ptr, weight.mT, bias, pairs.node)
            for pairs, weight, bias in zip(ends, weights, biases, strict=True)
        )

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        (op, outputs, readers), kept, step = ctx.structure, ctx.saved_tensors, len(Pairs._fields)
        saved = kept[: len(ctx.forms)]
        ends = [Pairs(*kept[i : i + step]) for i in range(len(saved), len(kept), step)]
        check_forms(op, saved, ctx.forms)
        weights, _, inputs = _cut(saved, len(ends))
        needs_weights, needs_biases, needs_inputs = _cut(ctx.needs_input_grad[4:], len(ends))
        matters = [not outputs.used.isdisjoint(each) for each in readers]
        is_plain = not (torch.is_grad_enabled() or is_intercepted()) and are_plain(grads + saved)
        if not is_plain:  # Joined, an unused input would get a second derivative of zeros.
            inputs = [x if does else x.detach() for x, does in zip(inputs, matters, strict=True)]
        terms = [
            (pairs, weight, weight.new_zeros(len(pairs.node), weight.shape[1]) if g is None else g)
            for pairs, weight, g in zip(ends, weights, grads, strict=True)
        ]
        of_weights: list[Tensor | None] = [None] * len(ends)
        of_inputs: list[Tensor | None] = [None] * len(inputs)
        with without_autocast():
            if any(needs_weights):
                of_weights = _of_weights(terms, cast(join(inputs), weights[0].dtype))
            of_biases = [
                Segments(op, pairs.relation_ptr, len(grad)).total(grad) if needs else None
                for (pairs, _, grad), needs in zip(terms, needs_biases, strict=True)
            ]
            if any(needs_inputs):
                rows = cast(_of_inputs(terms, is_plain), inputs[0].dtype)
                pieces = rows.split_with_sizes([x.shape[0] for x in inputs])
                of_inputs = [x if does else None for x, does in zip(pieces, matters, strict=True)]
        return None, None, None, None, *of_weights, *of_biases, *of_inputs


def _cut(flat: Sequence[Any], count: int) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
    return flat[:count], flat[count : 2 * count], flat[2 * count :]


def _of_weights(terms: Sequence[tuple[Pairs, Tensor, Tensor]], x: Tensor) -> list[Any]:
    return [
        outer_into_relations(grad, x[: len(pairs.node_ptr) - 1], *pairs) for pairs, _, grad in terms
    ]


def _of_inputs(terms: Sequence[tuple[Pairs, Tensor, Tensor]], is_plain: bool) -> Tensor:
    (pairs, weight, grad), *others = terms
    out = matmul_into_destinations(weight, grad, *pairs)
    for pairs, weight, grad in others:
        first = out[: len(pairs.node_ptr) - 1]
        if not is_plain:
            out = torch.cat(
                [first + matmul_into_destinations(weight, grad, *pairs), out[len(first) :]]
            )
            continue
        kernels = kernels_for(grad)
        rows = kernels.matmul.segment_matmul(grad, pairs.relation_ptr, weight, None)
        kernels.gather.gather_add(rows, pairs.node_ptr, pairs.node_order, first)
        del rows
    return out


class _Collect(torch.autograd.Function):
    """Sums the pairs' rows into their nodes, in place if there is something to add them `onto`."""

    @staticmethod
    def forward(ctx: Any, onto: Tensor | None, rows: Tensor, pairs: Pairs) -> Tensor:
        gather = kernels_for(rows).gather
        ctx.save_for_backward(pairs.node)
        ctx.set_materialize_grads(False)
        if onto is None:
            return gather.gather_sum(rows, pairs.node_ptr, pairs.node_order)
        gather.gather_add(rows, pairs.node_ptr, pairs.node_order, onto)
        ctx.mark_dirty(onto)
        return onto

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (grad,), (needs_onto, needs_rows, _) = grads, ctx.needs_input_grad
        of_rows = None
        if needs_rows and grad is not None:
            of_rows = grad.index_select(0, *ctx.saved_tensors)
        return grad if needs_onto else None, of_rows, None


_project, collect = unchecked_apply(_Project), unchecked_apply(_Collect)
