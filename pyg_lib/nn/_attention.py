"""The base of the layers that weigh their neighbours by a softmax."""

import math

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_sum_dtype
from pyg_lib._runtime.dtypes import cast, wide_dtype, widened
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._neighborhoods import Neighborhoods
from pyg_lib.nn._observers import overrides
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS, Passing
from pyg_lib.ops._attention.attention import attention
from pyg_lib.ops._attention.operands import Operands
from pyg_lib.ops._reduce.scatter import scatter_sum


class Attention(Passing):
    """A layer reads its arguments into `Neighborhoods`, and runs alone or with its siblings."""

    def _reduction(self) -> str | Obstacle:
        if REDUCTIONS.get(type(self.aggr_module)) not in ("sum", "mean"):
            return obstacles.ATTENTION_AGGREGATION
        if self.decomposed_layers != 1:
            return obstacles.DECOMPOSED
        return self._obstacle_to_forward() or super()._reduction()

    def _has_step_hooks(self) -> bool:
        own = self._edge_update_forward_pre_hooks or self._edge_update_forward_hooks
        return bool(own) or super()._has_step_hooks()

    def _replaces_a_step(self) -> bool:
        return (
            super()._replaces_a_step()
            or overrides(self, self._stock, "edge_update")
            or self._has_own_propagate("edge_updater")
        )

    def _heads(self, linear: torch.nn.Module, x: Tensor) -> Tensor:
        return _dense.apply(linear, x).reshape(-1, self.heads, self.out_channels)

    def _dropout(self) -> float:
        return self.dropout if self.training else 0.0

    def _attend(
        self,
        given: Neighborhoods,
        operands: Operands,
        score: str,
        dropout: float,
        slope: float = 0.0,
        att: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The joined heads and the weights, in the dtype that PyG's scores with `att` have."""
        value, edge_index, is_masked = operands.value, given.edge_index, given.is_masked
        if is_masked is not None:
            mask = value.new_zeros(is_masked.shape, dtype=wide_dtype(value.dtype))
            mask = mask.masked_fill_(is_masked, -math.inf)[:, None]
            operands = operands._replace(edge_score=mask.expand(-1, self.heads))
        op = type(self).__name__
        out, weights = attention(
            op, operands, [edge_index], score, None, slope, dropout, given.with_weights
        )
        if given.reduce == "mean":
            counts = torch.ones_like(edge_index[1]) if is_masked is None else (~is_masked).long()
            degree = scatter_sum(counts, edge_index[1], 0, None, given.num_dst)
            out = widened(out) / degree.clamp(min=1)[:, None, None]

        dtype = value.dtype if att is None else torch.promote_types(value.dtype, att.dtype)
        dtype = autocast_sum_dtype(dtype, value)
        out = out.flatten(1) if self.concat else out.mean(1, dtype=dtype)
        return cast(out, dtype), cast(weights, dtype)
