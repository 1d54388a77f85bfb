"""The graph attention layer whose scores are scaled dot products."""

from typing import TYPE_CHECKING, Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, PairTensor, SparseTensor

from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._attention import Attention
from pyg_lib.nn._neighborhoods import Neighborhoods, are_features, read_neighborhoods
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.ops._attention.operands import Operands

if TYPE_CHECKING:
    from typing import overload
else:
    from torch.jit import _overload_method as overload


class TransformerConv(Attention, torch_geometric.nn.TransformerConv):
    """PyG's `TransformerConv`, with its arguments. Only edge features cost a row for each edge.

    By default, in each head:

        weights = softmax(lin_query(x[i]) · lin_key(x[j]) / sqrt(out_channels) over the j into i)
        out[i] = sum(weights[j] * lin_value(x[j]) for j into i) + lin_skip(x[i])

    It adds no self-loops. Shapes and errors are those of `GATConv`.

    Examples:
        >>> conv, x = TransformerConv(4, 8, heads=2), torch.randn(2, 4)
        >>> out = conv(x, torch.tensor([[1], [0]]))  # A lone edge has the weight 1.
        >>> out.shape, torch.allclose(out[0], conv.lin_value(x[1]) + conv.lin_skip(x[0]), atol=1e-5)
        (torch.Size([2, 16]), True)
    """

    _alpha: OptTensor  # TorchScript reads only the annotations of the class itself.
    _stock = torch_geometric.nn.TransformerConv

    @overload
    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: None = None,
    ) -> Tensor: ...

    @overload
    def forward(  # noqa: F811
        self,
        x: Tensor | PairTensor,
        edge_index: Tensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]: ...

    @overload
    def forward(  # noqa: F811
        self,
        x: Tensor | PairTensor,
        edge_index: SparseTensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> tuple[Tensor, SparseTensor]: ...

    def forward(  # noqa: F811
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_attr, return_attention_weights)
        out, weights = self._scripted(x, edge_index, edge_attr)
        if return_attention_weights is None:
            return out
        if isinstance(edge_index, Tensor):
            return out, (edge_index, weights)
        return out, edge_index.set_value(weights, layout="coo")

    def _scripted(
        self, x: Tensor | PairTensor, edge_index: Adj, edge_attr: OptTensor
    ) -> tuple[Tensor, Tensor]:
        """On PyG's steps. Its own `forward` cannot be stored without its overloads."""
        source, root = (x, x) if isinstance(x, Tensor) else x
        shape = [-1, self.heads, self.out_channels]
        query, key = self.lin_query(root).view(shape), self.lin_key(source).view(shape)
        value = self.lin_value(source).view(shape)
        heads = self.propagate(edge_index, query=query, key=key, value=value, edge_attr=edge_attr)
        weights, self._alpha = self._alpha, None
        assert weights is not None
        out = heads.flatten(1) if self.concat else heads.mean(1)
        if self.root_weight:
            skip = self.lin_skip(root)
            if self.lin_beta is None:
                out = out + skip
            else:
                out = _mixed(out, skip, self.lin_beta(torch.cat([out, skip, out - skip], 1)))
        return out, weights

    def _read(
        self,
        reduce: str,
        /,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        return_attention_weights: Any = None,
    ) -> Neighborhoods | Obstacle:
        with_weights = isinstance(return_attention_weights, bool)  # To PyG, False asks too.
        given = read_neighborhoods(self, reduce, x, edge_index, edge_attr, None, with_weights)
        if isinstance(given, Obstacle):
            return given
        if given.root is None:
            return obstacles.FEATURES
        if given.edge_attr is None:
            fits = self.lin_edge is None
        else:
            is_matrix = given.edge_attr.dim() == 2 and are_features(given.edge_attr)
            fits = self.lin_edge is not None and is_matrix
        return given if fits else obstacles.EDGE_FEATURES

    def _alone(self, given: Neighborhoods) -> Any:
        assert given.root is not None
        out, weights = self._attend(given, self._operands(given), "dot", self._dropout())
        if self.root_weight:
            skip = _dense.apply(self.lin_skip, given.root)
            out = out + skip if self.lin_beta is None else self._gated(out, skip)
        return (out, (given.graph, weights)) if given.with_weights else out

    def _operands(self, given: Neighborhoods) -> Operands:
        assert given.root is not None
        query = self._heads(self.lin_query, given.root)
        key, value = self._heads(self.lin_key, given.x), self._heads(self.lin_value, given.x)
        edges = None if given.edge_attr is None else self._heads(self.lin_edge, given.edge_attr)
        return Operands(query, key, value, edge_key=edges, edge_value=edges)

    def _gated(self, out: Tensor, skip: Tensor) -> Tensor:
        """The gate is linear in `out`, `skip` and their difference, so the two are enough."""
        if (weight := _dense.weight_of(self.lin_beta)) is None:
            gate = self.lin_beta(torch.cat([out, skip, out - skip], 1))
        else:
            of_out, of_skip, of_difference = weight.T.chunk(3)
            gate = out @ (of_out + of_difference) + skip @ (of_skip - of_difference)
        return _mixed(out, skip, gate)


def _mixed(out: Tensor, skip: Tensor, gate: Tensor) -> Tensor:
    return torch.lerp(out, skip.to(out.dtype), gate.sigmoid().to(out.dtype))
