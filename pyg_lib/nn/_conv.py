"""The base of the convolutions that reduce their neighbours' rows."""

import torch
from torch import Tensor

from pyg_lib._runtime.modes import are_plain, is_intercepted
from pyg_lib.nn._messages import Messages
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import Passing
from pyg_lib.ops._aggregate.neighbors import aggregate, aggregate_normalized
from pyg_lib.ops._aggregate.normalize import normalized, self_loops
from pyg_lib.ops._aggregate.passes import EXTREMES
from pyg_lib.ops._graph.record import check_ends

Affine = tuple[Tensor | None, Tensor | None, Tensor | None]
"""A layer as ``reduced @ weight.T + bias + root @ root_weight.T``. Each may be absent."""


class Conv(Passing):
    """A layer reads its arguments into `Messages`, and then runs alone or with its siblings.

    Its `forward` only repeats the stock signature, which TorchScript and PyG's models inspect.
    """

    def _affine(self, messages: Messages) -> Affine | None:
        """None if it must run alone, as when someone watches its inner layers."""
        raise NotImplementedError

    def _reduction(self) -> str | Obstacle:
        return self._obstacle_to_forward() or super()._reduction()

    def _aggregate(self, x: Tensor, messages: Messages, is_safe: bool = False) -> Tensor:
        """`is_safe` if the caller cannot change `x` in place before backward, in PyG either."""
        op = type(self).__name__
        _, _, edge_index, weight, num_dst, reduce, normalization = messages
        backward_reads_x = reduce in EXTREMES or (weight is not None and weight.requires_grad)
        if backward_reads_x and not is_safe and torch.is_grad_enabled():
            x = x.clone()
        if normalization is not None:
            if weight is None and not is_intercepted() and are_plain((x, edge_index)):
                adds_loops = normalization.loop_weight is not None
                return aggregate_normalized(op, x, edge_index, messages.x.dtype, adds_loops, reduce)
            if num_dst == 0:
                check_ends(op, "'edge_index'", edge_index, (0, 0))
            given = messages.x.new_ones(edge_index.shape[1]) if weight is None else weight
            given = given if given.is_floating_point() else given.to(messages.x.dtype)
            loop_weight = normalization.loop_weight
            weight = normalized(edge_index, given, num_dst, loop_weight, weight is not None)
            if loop_weight is not None:
                edge_index = torch.cat([edge_index, self_loops(num_dst, edge_index)], 1)
        if weight is not None and weight.dtype != x.dtype:
            dtype = torch.promote_types(x.dtype, weight.dtype)
            x, weight = x.to(dtype), weight.to(dtype)
        return aggregate(op, x, edge_index, weight, num_dst, reduce)
