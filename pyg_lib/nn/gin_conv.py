"""The graph isomorphism convolution."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, Size

from pyg_lib.nn._conv import Affine, Conv
from pyg_lib.nn._messages import Messages, read_messages
from pyg_lib.nn._obstacles import Obstacle


class GINConv(Conv, torch_geometric.nn.GINConv):
    """PyG's `GINConv`, with its arguments, and without a row for each edge. By default:

        out[i] = nn((1 + eps) * x[i] + sum(x[j] for j into i))

    Shapes and errors are those of `SAGEConv`, and `nn` sets the width of the result.

    Examples:
        >>> conv, x = GINConv(torch.nn.Identity(), eps=9.0), torch.tensor([[1.0], [2.0], [4.0]])
        >>> conv(x, torch.tensor([[1, 2], [0, 0]])).flatten()
        tensor([16., 20., 40.])
    """

    _stock = torch_geometric.nn.GINConv

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, size)
        return self._stock_forward(x, edge_index, size)

    def _read(
        self, reduce: str, /, x: Any, edge_index: Any, size: Any = None
    ) -> Messages | Obstacle:
        return read_messages(self, reduce, x, edge_index, None, size)

    def _alone(self, messages: Messages) -> Tensor:
        return self._update(self._aggregate(messages.x, messages), messages.root)

    def _affine(self, messages: Messages) -> Affine | None:
        """Siblings share the reduction. Each then runs its own network."""
        return None, None, None

    def _update(self, reduced: Tensor, root: Tensor | None) -> Tensor:
        return self.nn(reduced if root is None else reduced + (1 + self.eps) * root)
