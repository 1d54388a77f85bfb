"""The convolutions that transform a node's reduced neighbours, and add its own transformed row."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._conv import Affine, Conv
from pyg_lib.nn._messages import Messages, read_messages
from pyg_lib.nn._obstacles import Obstacle


class SAGEConv(Conv, torch_geometric.nn.SAGEConv):
    """PyG's `SAGEConv`, with its arguments, and without a row for each edge. By default:

        out[i] = lin_l(mean(x[j] for j into i)) + lin_r(x[i])

    It maps `x` [N, in] and `edge_index` [2, E] to [N, out]. With a pair of sources and destinations
    for `x`, the result has the rows of the second.

    Raises:
        IndexError: If an edge names no node. The error is a `RuntimeError` too.

    Examples:
        >>> conv, x = SAGEConv(4, 8), torch.randn(3, 4)
        >>> out = conv(x, torch.tensor([[1, 2], [0, 0]]))
        >>> torch.allclose(out[0], conv.lin_l(x[1:].mean(0)) + conv.lin_r(x[0]), atol=1e-5)
        True
    """

    _stock = torch_geometric.nn.SAGEConv

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, size)
        return self._stock_forward(x, edge_index, size)

    def _read(
        self, reduce: str, /, x: Any, edge_index: Any, size: Any = None
    ) -> Messages | Obstacle:
        if self.project and self.flow != "source_to_target":
            return obstacles.REVERSED
        return read_messages(self, reduce, x, edge_index, None, size)

    def _sources(self, messages: Messages) -> Tensor:
        """What is sent along the edges."""
        projects = self.project and hasattr(self, "lin")
        return _dense.apply(self.lin, messages.x).relu() if projects else messages.x

    def _alone(self, messages: Messages) -> Tensor:
        is_safe = self.project or (self.root_weight and messages.root is messages.x)
        out = _dense.apply(self.lin_l, self._aggregate(self._sources(messages), messages, is_safe))
        if self.root_weight and messages.root is not None:
            out = out + _dense.apply(self.lin_r, messages.root)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out

    def _affine(self, messages: Messages) -> Affine | None:
        root = self._modules["lin_r"] if self.root_weight and messages.root is not None else None
        return _affine_of(self._modules["lin_l"], root, messages)


class GraphConv(Conv, torch_geometric.nn.GraphConv):
    """PyG's `GraphConv`, with its arguments, and without a row for each edge. By default:

        out[i] = lin_rel(sum(edge_weight[e] * x[j] for e from j into i)) + lin_root(x[i])

    Shapes and errors are those of `SAGEConv`, and `edge_weight` is [E].

    Examples:
        >>> conv, x = GraphConv(4, 8), torch.randn(3, 4)
        >>> out = conv(x, torch.tensor([[1, 2], [0, 0]]), torch.tensor([2.0, -1.0]))
        >>> torch.allclose(out[0], conv.lin_rel(2 * x[1] - x[2]) + conv.lin_root(x[0]), atol=1e-5)
        True
    """

    _stock = torch_geometric.nn.GraphConv

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_weight, size)
        return self._stock_forward(x, edge_index, edge_weight, size)

    def _read(
        self,
        reduce: str,
        /,
        x: Any,
        edge_index: Any,
        edge_weight: Any = None,
        size: Any = None,
    ) -> Messages | Obstacle:
        return read_messages(self, reduce, x, edge_index, edge_weight, size)

    def _alone(self, messages: Messages) -> Tensor:
        reduced = self._aggregate(messages.x, messages, is_safe=messages.root is messages.x)
        out = _dense.apply(self.lin_rel, reduced)
        return out if messages.root is None else out + _dense.apply(self.lin_root, messages.root)

    def _affine(self, messages: Messages) -> Affine | None:
        root = None if messages.root is None else self._modules["lin_root"]
        return _affine_of(self._modules["lin_rel"], root, messages)


def _affine_of(
    neighbors: torch.nn.Module | None, root: torch.nn.Module | None, messages: Messages
) -> Affine | None:
    if (first := _dense.parameters_of(neighbors, messages.x)) is None:
        return None
    if root is None or messages.root is None:
        return *first, None
    second = _dense.parameters_of(root, messages.root)
    return None if second is None or second[1] is not None else (*first, second[0])
