"""The convolutions that weigh each edge by the degrees of its ends."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, SparseTensor

from pyg_lib._runtime.autocast import autocast_dtype
from pyg_lib._runtime.modes import has_values, is_capturing
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._conv import Affine, Conv
from pyg_lib.nn._messages import Messages, read_messages
from pyg_lib.nn._observers import has_gradient_hooks
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.ops._aggregate.flat_graph import Normalization
from pyg_lib.ops._aggregate.passes import EXTREMES
from pyg_lib.ops._graph.record import check_ends


class GCNConv(Conv, torch_geometric.nn.GCNConv):
    """PyG's `GCNConv`, with its arguments, and without a row for each edge.

    By default each node gets a self-loop, and then, with the weights w of the edges:

        degree[i] = sum(w[e] for e into i)
        out[i] = sum(w[e] / sqrt(degree[j] * degree[i]) * lin(x[j]) for e from j into i) + bias

    It maps `x` [N, in], `edge_index` [2, E] and `edge_weight` [E] to [N, out]. Errors are those of
    `SAGEConv`.

    Examples:
        >>> conv, x = GCNConv(4, 8, bias=False), torch.randn(2, 4)
        >>> out = conv(x, torch.tensor([[0, 1], [1, 0]]))  # With the loops, both degrees are 2.
        >>> torch.allclose(out[0], conv.lin(x[0] + x[1]) / 2, atol=1e-5)
        True
    """

    # TorchScript reads only the annotations of the class itself.
    _cached_edge_index: OptPairTensor | None
    _cached_adj_t: SparseTensor | None
    _stock = torch_geometric.nn.GCNConv

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_weight)
        return self._stock_forward(x, edge_index, edge_weight)

    def _read(
        self, reduce: str, /, x: Any, edge_index: Any, edge_weight: Any = None
    ) -> Messages | Obstacle:
        if not isinstance(x, Tensor):
            return obstacles.FEATURES
        cache = (
            self._cached_edge_index if self.normalize and isinstance(edge_index, Tensor) else None
        )
        edges, weights = cache or (edge_index, edge_weight)
        messages = read_messages(self, reduce, x, edges, weights, None)
        if isinstance(messages, Obstacle) or cache or not self.normalize:
            return messages
        if reduce == "sum" and edge_index.layout is torch.strided and not self.cached:
            # PyG doubles the loops of an `improved` layer only where the edges have weights.
            loop_weight = 2.0 if self.improved and edge_weight is not None else 1.0
            return messages._replace(
                normalization=Normalization(loop_weight if self.add_self_loops else None)
            )
        ids = messages.edge_index
        if edge_index.layout is torch.strided and has_values(ids) and not is_capturing(ids):
            check_ends(type(self).__name__, "'edge_index'", ids, (x.shape[0], x.shape[0]))
        # A cache holds what PyG makes. And a loop that is merely weighted 0 would count in a mean.
        edges, weights = gcn_norm(
            edge_index,
            edge_weight,
            x.shape[0],
            self.improved,
            self.add_self_loops,
            self.flow,
            x.dtype,
        )
        if self.cached:
            self._cached_edge_index = edges, weights
        return read_messages(self, reduce, x, edges, weights, None)

    def _alone(self, messages: Messages) -> Tensor:
        out = self._aggregate(_dense.apply(self.lin, messages.x), messages, is_safe=True)
        return out if self.bias is None else out + self.bias

    def _affine(self, messages: Messages) -> Affine | None:
        """Siblings reduce first and multiply then, which an extreme does not allow."""
        found = _dense.parameters_of(self._modules["lin"], messages.x)
        if found is None or found[1] is not None or messages.reduce in EXTREMES:
            return None
        # Under autocast PyG adds the bias in its own dtype, which the result then has.
        if autocast_dtype(messages.x) != found[0].dtype or has_gradient_hooks(self.bias):
            return None
        return found[0], self.bias, None


class LGConv(Conv, torch_geometric.nn.LGConv):
    """PyG's `LGConv`, with its arguments: `GCNConv` without parameters or added self-loops.

        out[i] = sum(w[e] / sqrt(degree[j] * degree[i]) * x[j] for e from j into i)

    The result has the shape of `x`. Errors are those of `SAGEConv`.

    Examples:
        >>> x = torch.tensor([[1.0], [2.0], [4.0]])
        >>> LGConv()(x, torch.tensor([[1, 2, 0, 0], [0, 0, 1, 2]])).flatten()
        tensor([4.2426, 0.7071, 0.7071])
    """

    _stock = torch_geometric.nn.LGConv

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_weight)
        return self._stock_forward(x, edge_index, edge_weight)

    def _read(
        self, reduce: str, /, x: Any, edge_index: Any, edge_weight: Any = None
    ) -> Messages | Obstacle:
        if self.normalize and not isinstance(x, Tensor):
            return obstacles.FEATURES
        messages = read_messages(self, reduce, x, edge_index, edge_weight, None)
        if isinstance(messages, Obstacle) or not self.normalize:
            return messages
        if edge_index.layout is torch.strided:
            return messages._replace(normalization=Normalization(None))
        edges, weights = gcn_norm(edge_index, None, x.shape[0], add_self_loops=False, dtype=x.dtype)
        return read_messages(self, reduce, x, edges, weights, None)

    def _alone(self, messages: Messages) -> Tensor:
        return self._aggregate(messages.x, messages)

    def _affine(self, messages: Messages) -> Affine | None:
        return None, None, None
