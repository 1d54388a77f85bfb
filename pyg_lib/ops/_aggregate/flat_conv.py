"""All edge types of a layer as one autograd node, whose launches do not grow with their number.

An output is the sum of: each of its relations' reduced sources times that relation's weight; its
own input times the sum of its root weights; and its biases. So a product is taken once for each
pair of a relation and a destination that has an edge, and once for each node.
"""

from collections.abc import Sequence
from itertools import accumulate, chain, compress
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.protocols import Kernels
from pyg_lib._runtime import observe
from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.dtypes import cast
from pyg_lib._runtime.modes import are_plain, frees_its_graph, is_intercepted
from pyg_lib.ops._aggregate import passes
from pyg_lib.ops._aggregate.flat_backward import Backward
from pyg_lib.ops._aggregate.flat_composed import composed_gradients
from pyg_lib.ops._aggregate.flat_graph import FlatGraph
from pyg_lib.ops._aggregate.flat_layer import FlatConv, Kept, Operands, Plan, Saved
from pyg_lib.ops._aggregate.joined import check_forms, check_versions, forms, join, versions
from pyg_lib.ops._aggregate.tables import upload


def flat_conv(conv: FlatConv, graph: FlatGraph, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs, from all `Operands` in a row. They share a buffer, but may change in place."""
    with without_autocast():
        if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
            return observe.call("flat_conv", _record, conv, graph, *operands)[:-1]
        return observe.call("flat_conv", _forward, conv, graph, conv.cut(operands), False)[0]


class _Node(torch.autograd.Function):
    """Its last result is the reduced rows, through which second derivatives reach the inputs."""

    @staticmethod
    def forward(ctx: Any, conv: FlatConv, graph: FlatGraph, *tensors: Tensor) -> Any:
        operands, needs = conv.cut(tensors), conv.cut(ctx.needs_input_grad[2:])
        outs, kept, ctx.plan = _forward(conv, graph, operands, any(needs.inputs))
        rows = *kept, *operands.inputs[: len(outs) if any(needs.roots) else 0]
        ctx.conv, ctx.needs, ctx.forms, ctx.differentiated = conv, needs, forms(rows), set()
        ctx.save_for_backward(*rows)
        # Only higher derivatives read these, and saving a thousand would take a millisecond.
        ctx.weights, ctx.roots = operands.weights, operands.roots
        ctx.versions = versions(chain(operands.weights, operands.roots))
        ctx.set_materialize_grads(False)
        if not all(map(all, needs[1:]) if operands.weights or operands.roots else needs.inputs):
            ctx.mark_non_differentiable(*(outs[i] for i in _frozen(conv, len(outs), needs)))
        return *outs, kept.reduced if operands.weights and any(needs.inputs) else None

    @staticmethod
    def backward(ctx: Any, *all_grads: Tensor | None) -> Any:
        (*grads, grad_reduced), conv, needs = all_grads, ctx.conv, ctx.needs
        used = tuple([grad is not None for grad in grads])
        if not any(used) and grad_reduced is None:
            return (None,) * len(ctx.needs_input_grad)
        saved, reach = _unpack(ctx), conv.reach(used)
        # The gradient of the reduced rows belongs to outputs that an earlier pass has used.
        earlier = () if grad_reduced is None else tuple(ctx.differentiated)
        if any(needs.inputs):
            saved = saved.only_for([does or i in earlier for i, does in enumerate(used)])
        with without_autocast():
            if torch.is_grad_enabled():
                ctx.differentiated.update(compress(range(len(used)), used))
            elif (
                grad_reduced is None
                and not is_intercepted()
                and are_plain((*grads, *saved.kept, *compress(saved.operands.inputs, used)))
            ):
                found = observe.call("flat_conv_backward", Backward(saved, needs, reach, grads).run)
                return None, None, *reach.hand_out(found)
            check_versions(conv.schema.op, chain(ctx.weights, ctx.roots), ctx.versions)
            found = composed_gradients(saved, needs, reach.matters, grads, grad_reduced)
        matters = list(chain(*reach.matters))
        if grad_reduced is not None:
            for source in conv.sources_of([i in ctx.differentiated for i in range(len(used))]):
                matters[source] = True
        pairs = zip(chain(*found), matters, strict=True)
        return None, None, *(grad if does else None for grad, does in pairs)


_record = unchecked_apply(_Node)


def _unpack(ctx: Any) -> Saved:
    rows, kept = ctx.saved_tensors, len(Kept._fields)
    check_forms(ctx.conv.schema.op, rows, ctx.forms)
    plan = ctx.plan
    if frees_its_graph():
        ctx.plan = None
    operands = Operands(rows[kept:], ctx.weights, ctx.roots, ())
    return Saved(ctx.conv, operands, Kept(*rows[:kept]), plan)


def _forward(
    conv: FlatConv, graph: FlatGraph, operands: Operands, for_inputs: bool
) -> tuple[Sequence[Tensor], Kept, Plan]:
    dtype, output_rows, like = conv.dtype, graph.output_rows, operands.inputs[0]
    kernels, offsets = kernels_for(like), [0, *accumulate(output_rows)]
    lists, ptr, root_ptr, bias_ptr, root_owners, bias_owners = upload(
        [graph.table(), offsets, conv.root_ptr, conv.bias_ptr, conv.root_owners, conv.bias_owners],
        like,
    )
    x = like
    weights = roots = out = None

    def start_without_edges() -> None:
        nonlocal x, weights, roots, out
        x, rows, bias = join(operands.inputs), offsets[-1], None
        if operands.biases:
            bias = cast(_add_up(kernels, operands.biases, conv.bias_owners, bias_ptr), dtype)
        if operands.roots:
            roots = cast(_add_up(kernels, operands.roots, conv.root_owners, root_ptr), dtype)
            own = cast(x if rows == x.shape[0] else x[:rows], dtype)
            out = kernels.matmul.segment_matmul(own, ptr, roots.mT, bias)
        elif bias is not None:
            out = kernels.gather.spread(bias, ptr, rows, False)
        if operands.weights:
            weights = cast(torch.stack(tuple(operands.weights)), dtype)

    plan = Plan(FlatGraph(*graph[:3]), ptr, root_owners, bias_owners, None, None)
    if not graph.edges:
        start_without_edges()
        assert out is not None
        return out.unsafe_split_with_sizes(output_rows), Kept(roots=roots), plan
    index, factors = graph.plan(lists, like, for_inputs, meanwhile=start_without_edges)
    plan = Plan(*plan[:4], index, factors)

    reduced, ties = passes.reduce_forward(x, index.sorted_edges(), factors, conv.reduce, for_inputs)
    sources = None if ties is None else x.clone() if len(operands.inputs) == 1 else x
    x = like  # Frees the joined rows.
    terms = cast(reduced, dtype)
    if weights is not None:
        terms = kernels.matmul.segment_matmul(terms, index.relation_ptr, weights.mT, None)
    if out is None:
        out = kernels.gather.gather_sum(terms, index.destination_ptr, index.destination_order)
    else:
        kernels.gather.gather_add(terms, index.destination_ptr, index.destination_order, out)
    is_needed = weights is not None or ties is not None
    kept = Kept(weights, roots, reduced if is_needed else None, ties, sources)
    return out.unsafe_split_with_sizes(output_rows), kept, plan  # Views could not change in place.


def _add_up(kernels: Kernels, terms: Sequence[Tensor], owners: list[int], ptr: Tensor) -> Tensor:
    stack, outputs = torch.stack(tuple(terms)), ptr.shape[0] - 1
    if owners == list(range(outputs)):
        return stack
    if stack.dim() == 2:
        return kernels.gather.gather_sum(stack, ptr, None)
    return kernels.gather.gather_sum(stack.flatten(1), ptr, None).view(outputs, *stack.shape[1:])


def _frozen(conv: FlatConv, outputs: int, needs: Operands) -> set[int]:
    """The outputs that depend on nothing that needs a gradient."""
    schema = conv.schema
    return set(range(outputs)).difference(
        compress(schema.destinations, schema.of_sources(needs.inputs)),
        compress(range(outputs), needs.inputs if needs.roots else ()),
        compress(schema.destinations, needs.weights),
        compress(conv.root_owners, needs.roots),
        compress(conv.bias_owners, needs.biases),
    )
