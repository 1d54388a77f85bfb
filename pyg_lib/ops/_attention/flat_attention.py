"""The attention of many edge types as one autograd node, whose launches do not grow with them."""

from collections.abc import Iterable, Sequence
from itertools import compress, cycle
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime import observe
from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.modes import are_plain, frees_its_graph, is_intercepted
from pyg_lib.ops._aggregate.joined import check_forms, check_versions, forms, versions
from pyg_lib.ops._attention.flat_backward import backward
from pyg_lib.ops._attention.flat_composed import composed_gradients
from pyg_lib.ops._attention.flat_forward import forward
from pyg_lib.ops._attention.flat_layer import Layer


class FlatAttention(Layer):
    def run(self, values: Sequence[Any]) -> Sequence[Tensor]:
        """A result for each of `keys`. They share a buffer, but may change in place."""
        edges, operands = self.edges(values), self.operands(values)
        with without_autocast():
            if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
                return observe.call("flat_attention", _record, self, edges, *operands)
            return observe.call("flat_attention", forward, self, edges, operands)[0]


class _Node(torch.autograd.Function):
    """It leaves None what no output with a gradient depends on, as separate layers would."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, edges: Sequence[Tensor], *operands: Tensor) -> Any:
        outs, ctx.side, kept = forward(layer, edges, operands)
        count, needs = len(layer.readers), ctx.needs_input_grad[2:]
        saved = *operands[:count], *kept.values()
        ctx.layer, ctx.names, ctx.forms = layer, list(kept), forms(saved)
        ctx.strides = _strides(kept.values())
        ctx.save_for_backward(*saved)
        # Only higher derivatives read these, and saving a thousand would take a millisecond.
        ctx.parameters, ctx.versions = operands[count:], versions(operands[count:])
        ctx.set_materialize_grads(False)
        if not all(needs[count:]):
            trained = set(compress(cycle(layer.schema.destinations), needs[count:]))
            trained.update(*compress(layer.readers, needs))
            ctx.mark_non_differentiable(*(out for i, out in enumerate(outs) if i not in trained))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        layer, used = ctx.layer, [grad is not None for grad in grads]
        if not any(used):
            return (None,) * len(ctx.needs_input_grad)
        saved, side, count = ctx.saved_tensors, ctx.side, len(layer.readers)
        check_forms(layer.op, saved, ctx.forms)
        if frees_its_graph():
            ctx.side = None
        features, kept = saved[:count], dict(zip(ctx.names, saved[count:], strict=True))
        with without_autocast():
            is_as_kept = are_plain(grads + saved) and _strides(kept.values()) == ctx.strides
            if torch.is_grad_enabled() or is_intercepted() or not is_as_kept:
                check_versions(layer.op, ctx.parameters, ctx.versions)
                operands = features + ctx.parameters, ctx.needs_input_grad[2:], kept.get("factors")
                return None, None, *composed_gradients(layer, side.plan, *operands, grads)
            del saved
            ctx.maybe_clear_saved_tensors()  # Each is then freed as soon as it leaves `kept`.
            arguments = side, features, kept, ctx.needs_input_grad[2:], grads
            found = observe.call("flat_attention_backward", backward, *arguments)
        pairs = zip(found, layer.matters(used), strict=True)
        return None, None, *[grad if does else None for grad, does in pairs]


_record = unchecked_apply(_Node)


def _strides(tensors: Iterable[Tensor | None]) -> list[Any]:
    """A hook for saved tensors may lay them out otherwise."""
    return [None if each is None else each.stride() for each in tensors]
