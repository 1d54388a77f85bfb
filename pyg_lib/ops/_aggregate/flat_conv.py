"""All edge types of a layer as one autograd node, whose launches do not grow with their number.

An output is the sum of: each of its relations' reduced sources times that relation's weight; its
own input times the sum of its root weights; and its biases. So a product is taken once for each
pair of a relation and a destination that has an edge, and once for each node.
"""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, chain, compress, pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime import observe
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.dtypes import cast
from pyg_lib._runtime.modes import are_plain, is_intercepted, without_autocast
from pyg_lib.ops._aggregate import passes
from pyg_lib.ops._aggregate.flat_backward import Backward
from pyg_lib.ops._aggregate.flat_composed import composed_gradients
from pyg_lib.ops._aggregate.flat_graph import join
from pyg_lib.ops._aggregate.flat_layer import FlatConv, Kept, Operands, Saved, edges_of, mattering


def flat_conv(conv: FlatConv, operands: Operands) -> tuple[Tensor, ...]:
    """The outputs. They share one buffer, but each may be changed in place."""
    tensors = [tensor for each in operands for tensor in each]
    if not torch.is_grad_enabled():  # Or the plan would be ready for their gradients.
        tensors[: len(operands.inputs)] = [x.detach() for x in operands.inputs]
    with without_autocast():
        return observe.call("flat_conv", _record, conv, tuple(map(len, operands)), *tensors)[:-1]


class _Node(torch.autograd.Function):
    """Its last result is the reduced rows, through which second derivatives reach the inputs."""

    @staticmethod
    def forward(ctx: Any, conv: FlatConv, counts: tuple[int, ...], *tensors: Tensor) -> Any:
        operands, needs = _cut(tensors, counts), _cut(ctx.needs_input_grad[2:], counts)
        out, kept, ctx.index, ctx.factors = _forward(conv, operands, any(needs.inputs))
        # Unlike views, these may be changed in place.
        outs = out.unsafe_split_with_sizes(conv.graph.output_rows)

        # The caller's edges are not kept: the plan has all that backward needs of them.
        ctx.ends = [each[1:3] for each in conv.graph.relations]
        ctx.conv, ctx.counts = conv._replace(graph=conv.graph._replace(relations=[])), counts
        rows = *kept, *operands.inputs[: len(outs) if operands.roots else 0]
        ctx.forms, ctx.differentiated = _forms(rows), set()
        ctx.save_for_backward(*rows, *operands.weights, *operands.roots)
        ctx.set_materialize_grads(False)
        reduced = kept.reduced if operands.weights and any(needs.inputs) else None
        if any(map(any, needs)) and not all(map(all, needs[1:]) if counts[1] else needs.inputs):
            ctx.mark_non_differentiable(*(outs[i] for i in _frozen(conv, ctx.ends, needs)))
        return *outs, reduced

    @staticmethod
    def backward(ctx: Any, *all_grads: Tensor | None) -> Any:
        (*grads, grad_reduced), conv, counts = all_grads, ctx.conv, ctx.counts
        used = {i for i, grad in enumerate(grads) if grad is not None}
        if not used and grad_reduced is None:
            return (None,) * len(ctx.needs_input_grad)
        lengths = len(Kept._fields), len(ctx.forms) - len(Kept._fields), *counts[1:3]
        kept, *operands = _cut(ctx.saved_tensors, lengths)
        rows = *kept, *operands[0]
        if _forms(rows) != ctx.forms:  # A hook or `.data` can do that unnoticed.
            raise RuntimeError(
                f"{conv.graph.op}: an input changed its shape, dtype or device since it was used"
            )
        saved = Saved(
            conv,
            Operands(operands[0], operands[1], operands[2], ()),
            Kept(*kept),
            ctx.index,
            ctx.factors,
        )
        needs, matters = (
            _cut(ctx.needs_input_grad[2:], counts),
            mattering(conv, ctx.ends, counts, used),
        )

        with without_autocast():
            if torch.is_grad_enabled():
                ctx.differentiated |= used
            elif grad_reduced is None and not is_intercepted() and are_plain((*grads, *rows)):
                found = observe.call(
                    "flat_conv_backward", Backward(saved, needs, matters, grads).run
                )
                return None, None, *_only(found, matters)
            found = composed_gradients(saved, needs, matters, grads, grad_reduced)
        if grad_reduced is not None:
            earlier = mattering(conv._replace(root_owners=[]), ctx.ends, counts, ctx.differentiated)
            matters = matters._replace(
                inputs=list(map(operator.or_, matters.inputs, earlier.inputs))
            )
        return None, None, *_only(found, matters)


_record = unchecked_apply(_Node)


def _forward(
    conv: FlatConv, operands: Operands, for_inputs: bool
) -> tuple[Tensor, Kept, PairIndex | None, Tensor | None]:
    graph, dtype = conv.graph, conv.dtype
    x = join(operands.inputs)
    kernels = kernels_for(x)
    weights = cast(torch.stack(list(operands.weights)), dtype) if operands.weights else None

    # The roots come first, which gives the GPU work while the host plans.
    out = roots = None
    if operands.roots or operands.biases:
        outputs = len(graph.output_rows)
        ptr, root_ptr, bias_ptr = kernels.planner.constants(
            [
                *accumulate(graph.output_rows, initial=0),
                *_offsets(conv.root_owners, outputs),
                *_offsets(conv.bias_owners, outputs),
            ],
            x,
        ).split_with_sizes([outputs + 1] * 3)
        bias = cast(_add_up(operands.biases, bias_ptr), dtype) if operands.biases else None
        rows, width = sum(graph.output_rows), (operands.weights or operands.roots)[0].shape[0]
        if bias is not None and (bias.shape[1:], bias.device) != ((width,), x.device):
            raise RuntimeError(
                f"{graph.op}: each bias must have shape [{width}] on {x.device}, but one has shape "
                f"{list(bias.shape[1:])} on {bias.device}"
            )
        if operands.roots:
            roots = cast(_add_up(operands.roots, root_ptr), dtype)
            out = kernels.matmul.segment_matmul(
                cast(x if rows == x.shape[0] else x[:rows], dtype), ptr, roots.mT, bias
            )
        elif bias is not None:
            out = kernels.groups.spread((graph.op, "ptr"), bias, ptr, rows, False)
    if not graph.relations:
        assert out is not None
        return out, Kept(roots=roots), None, None

    index, factors = graph.plan(x, with_sources=for_inputs)
    reduced, ties = passes.reduce_forward(x, edges_of(index), factors, conv.reduce, for_inputs)
    sources = None if ties is None else x.clone() if len(operands.inputs) == 1 else x
    del x
    terms = cast(reduced, dtype)
    if weights is not None:
        terms = kernels.matmul.segment_matmul(terms, index.relation_ptr, weights.mT, None)
    if out is None:
        out = kernels.gather.gather_sum(terms, index.destination_ptr, index.destination_order)
    else:
        kernels.gather.gather_add(terms, index.destination_ptr, index.destination_order, out)
    is_needed = weights is not None or ties is not None
    return out, Kept(weights, roots, reduced if is_needed else None, ties, sources), index, factors


def _add_up(terms: Sequence[Tensor], ptr: Tensor) -> Tensor:
    stack = torch.stack(list(terms))
    sums = kernels_for(stack).gather.gather_sum(stack.flatten(1), ptr, None)
    return sums if stack.dim() == 2 else sums.view(ptr.shape[0] - 1, *stack.shape[1:])


def _offsets(owners: list[int], count: int) -> list[int]:
    return [bisect_left(owners, owner) for owner in range(count + 1)]


def _frozen(conv: FlatConv, ends: list[tuple[int, int]], needs: Operands) -> set[int]:
    """The outputs that depend on nothing that needs a gradient."""
    outputs = set(range(len(conv.graph.output_rows)))
    outputs -= {output for source, output in ends if needs.inputs[source]}
    outputs -= {output for output in conv.root_owners if needs.inputs[output]}
    owners = chain(
        (output for _, output in ends[: len(needs.weights)]), conv.root_owners, conv.bias_owners
    )
    return outputs - set(compress(owners, chain(*needs[1:])))


def _forms(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if t is None else (t.shape, t.dtype, t.device) for t in tensors]


def _only(grads: Operands, matters: Operands) -> list[Tensor | None]:
    return [
        grad if does else None for grad, does in zip(chain(*grads), chain(*matters), strict=True)
    ]


def _cut(flat: Sequence[Any], counts: Sequence[int]) -> Operands:
    ends = list(accumulate(counts, initial=0))
    return Operands(*(flat[start:end] for start, end in pairwise(ends)))
