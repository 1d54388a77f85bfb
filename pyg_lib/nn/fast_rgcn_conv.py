"""The relational graph convolution that PyG computes with a matrix for each edge."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor

from pyg_lib._runtime.dtypes import INTEGERS
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import Passing
from pyg_lib.ops import RelationPlan, relational_matmul
from pyg_lib.ops._relational.bases import look_up_in_bases


class FastRGCNConv(Passing, torch_geometric.nn.FastRGCNConv):
    """PyG's `FastRGCNConv`, with its arguments, and without a matrix or a row for each edge.

    The formula and shapes are those of `RGCNConv`, but it takes no plan, `edge_weight` or `cached`.

    Raises:
        RuntimeError: If an edge names no node or no relation, or a shape does not fit.

    Examples:
        >>> conv, x = FastRGCNConv(4, 8, num_relations=2, bias=False), torch.randn(3, 4)
        >>> out = conv(x, torch.tensor([[1, 2], [0, 0]]), torch.tensor([1, 1]))
        >>> torch.allclose(out[0], x[1:].mean(0) @ conv.weight[1] + x[0] @ conv.root, atol=1e-5)
        True
    """

    _stock = torch_geometric.nn.FastRGCNConv

    def forward(
        self,
        x: Tensor | tuple[OptTensor, Tensor] | None,
        edge_index: Adj,
        edge_type: OptTensor = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_type)
        return self._stock_forward(x, edge_index, edge_type)

    def _forward(self, x: Any, edge_index: Any, edge_type: Any) -> Tensor:
        source, root = x if isinstance(x, tuple) else (x, None)
        if source is None:
            source = torch.arange(self.in_channels_l, device=self.weight.device)
        root = root if isinstance(x, tuple) else source
        obstacle = self._obstacle(source, root, edge_index, edge_type)
        if obstacle is not None:
            return self._fall_back(obstacle, x, edge_index, edge_type)
        obstacles.note(self, None)

        if not source.is_floating_point():  # PyG picks a row by the node's position, not its id.
            source = torch.arange(source.shape[0], device=source.device)
        edges = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        plan = RelationPlan(edges, edge_type, self.num_relations, (source.shape[0], root.shape[0]))
        out = self._convolve(source, plan, "mean" if self.aggr == "mean" else "sum")
        if self.root is not None:
            out = out + (root @ self.root if root.is_floating_point() else self.root[root])
        return out if self.bias is None else out + self.bias

    def _convolve(self, x: Tensor, plan: RelationPlan, reduce: str) -> Tensor:
        weight = self.weight
        if self.num_bases is not None and not x.is_floating_point():
            return look_up_in_bases(x, plan, weight, self.comp, None, reduce)
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        return relational_matmul(x, plan, weight, None, reduce)

    def _obstacle(self, source: Any, root: Any, edge_index: Any, edge_type: Any) -> Obstacle | None:
        if (obstacle := self._obstacle_to_forward()) is not None:
            return obstacle
        if self.aggr not in ("add", "sum", "mean"):
            return obstacles.AGGREGATION._replace(cure="Use sum or mean, or RGCNConv")
        if self._has_step_hooks():
            return obstacles.HOOKS
        if self._replaces_a_step():
            return obstacles.REPLACED
        if not (
            isinstance(edge_index, Tensor)
            and edge_index.layout is torch.strided
            and isinstance(edge_type, Tensor)
            and edge_type.device == edge_index.device
            and self.flow == "source_to_target"
        ):
            return obstacles.EDGES._replace(
                cure="Pass an edge_index from source to target, and edge_type"
            )
        has_ids = source.dtype in INTEGERS and source.dim() == 1 and self.num_blocks is None
        has_ids = has_ids and source.shape[0] <= self.in_channels_l
        has_features = source.is_floating_point() and source.dim() == 2
        fits = (has_ids or has_features) and root is not None and self.node_dim == 0
        return None if fits else obstacles.FEATURES
