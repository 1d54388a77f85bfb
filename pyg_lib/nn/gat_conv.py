"""The graph attention layers whose scores pass a leaky ReLU."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, PairTensor, Size
from torch_geometric.utils.sparse import set_sparse_value

from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.modes import are_plain, is_capturing
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._attention import Attention
from pyg_lib.nn._generated import is_generated
from pyg_lib.nn._neighborhoods import Neighborhoods, are_features, as_rows, read_neighborhoods
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._self_loops import with_self_loops
from pyg_lib.ops._attention.operands import Operands
from pyg_lib.ops._graph.record import BadGraph, check_ends


class _Leaky(Attention):
    """Self-loops, a residual and a bias, around the operands that each layer makes."""

    def _operands(self, given: Neighborhoods) -> tuple[Operands, str, Tensor]:
        """With the name of the score, and a parameter that PyG multiplies it by."""
        raise NotImplementedError

    def _read_graph(
        self, reduce: str, x: Any, graph: Any, edge_attr: Any, size: Any, with_weights: Any
    ) -> Neighborhoods | Obstacle:
        if self.flow != "source_to_target" and not is_generated(self.edge_updater, type(self)):
            return obstacles.REVERSED
        given = read_neighborhoods(self, reduce, x, graph, edge_attr, size, bool(with_weights))
        if isinstance(given, Obstacle) or not self.add_self_loops:
            return given
        if graph.layout is not torch.strided:
            loops = min(graph.shape[:2])
            return given._replace(loops=loops) if edge_attr is None else obstacles.EDGE_FEATURES
        sources = given.x.shape[0]
        size = size or (sources, sources if given.root is None else given.num_dst)
        if size[0] is None or size[1] is None:
            return obstacles.SIZES
        loops = min(size)
        fits = loops <= sources and loops <= given.num_dst
        return given._replace(loops=loops) if fits else obstacles.SIZES

    def _alone(self, given: Neighborhoods) -> Any:
        try:
            return self._run(given)
        except BadGraph as error:
            refusal = error
        # That error may count the edges without their loops.
        size = given.x.shape[0], given.num_dst
        check_ends(type(self).__name__, "'edge_index'", given.edge_index, size)
        raise refusal

    def _run(self, given: Neighborhoods) -> Any:
        if given.loops is not None and _has_two_node_types(given):
            obstacles.note(self, obstacles.UNRELATED_LOOPS)
        root = given.root
        residual = None if self.res is None or root is None else _dense.apply(self.res, root)
        given = with_self_loops(self, given, self._needs_pygs_edges(given))
        operands, score, att = self._operands(given)
        dropout, factors = self._dropout(), None
        if dropout and given.with_weights:  # These layers return what dropout leaves of them.
            shape = given.edge_index.shape[1], self.heads
            ones = att.new_ones(shape, dtype=wide_dtype(att.dtype))
            dropout, factors = 0.0, torch.nn.functional.dropout(ones, dropout)
        operands = operands._replace(edge_weight=factors)
        out, weights = self._attend(given, operands, score, dropout, self.negative_slope, att)
        del operands
        for term in residual, self.bias:
            out = out if term is None else out + term
        if not given.with_weights:
            return out
        weights = weights if factors is None else (weights * factors).to(weights.dtype)
        is_sparse = given.graph.layout is not torch.strided
        return out, (set_sparse_value(given.graph, weights) if is_sparse else given.graph, weights)

    def _needs_pygs_edges(self, given: Neighborhoods) -> bool:
        """Whether anything tells a masked loop from a removed one, as a seed of dropout does."""
        if given.with_weights:
            return True
        is_watched = given.edge_attr is not None and _dense.weight_of(self.lin_edge) is None
        if torch.compiler.is_compiling():
            return is_watched
        return (is_watched or self._dropout() > 0) and not is_capturing(given.x)


class GATConv(_Leaky, torch_geometric.nn.GATConv):
    """PyG's `GATConv`, with its arguments, and without a row for each edge.

    By default each node gets a self-loop, and then, in each head, with `z = lin(x)`:

        weights = softmax(leaky_relu(att_src · z[j] + att_dst · z[i]) over the j into i)
        out[i] = sum(weights[j] * z[j] for j into i) + bias

    It maps `x` [N, in], or a pair of sources and destinations, and `edge_index` [2, E] to
    [N, heads * out], or to [N, out] with `concat=False`. Returned weights have a row for each edge
    and loop, and a column for each head.

    Raises:
        RuntimeError: If an edge names no node, or `edge_attr` lacks a row for each edge.

    Examples:
        >>> conv, x = GATConv(4, 8, bias=False), torch.randn(2, 4)
        >>> out, (edges, weights) = conv(x, torch.tensor([[1], [0]]), return_attention_weights=True)
        >>> edges.tolist()
        [[1, 0, 1], [0, 0, 1]]
        >>> torch.allclose(out[0], conv.lin(weights[0] * x[1] + weights[1] * x[0]), atol=1e-5)
        True
    """

    _stock = torch_geometric.nn.GATConv

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        return self._forward(x, edge_index, edge_attr, size, return_attention_weights)

    def _read(
        self,
        reduce: str,
        /,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        size: Any = None,
        return_attention_weights: Any = None,
    ) -> Neighborhoods | Obstacle:
        if self.lin_edge is None and not self.add_self_loops:  # PyG never looks at them.
            edge_attr = None
        given = self._read_graph(reduce, x, edge_index, edge_attr, size, return_attention_weights)
        if isinstance(given, Obstacle) or given.edge_attr is None:
            return given
        # Without any edge, the parameters for their features get no gradient.
        if self.lin_edge is None or (given.edge_index.shape[1] == 0 and not given.loops):
            return given._replace(edge_attr=None)
        return given if are_features(given.edge_attr) else obstacles.EDGE_FEATURES

    def _operands(self, given: Neighborhoods) -> tuple[Operands, str, Tensor]:
        x, root, lin = given.x, given.root, self.lin
        lin_src, lin_dst = (self.lin_src, self.lin_dst) if lin is None else (lin, lin)
        value = self._heads(lin_src, x)
        if lin is not None and not given.is_pair:  # One pass over the nodes gives both.
            both = self._scores(lin, x, torch.cat([self.att_src, self.att_dst]), value)
            key, query = (half.contiguous() for half in both.split(self.heads, 1))
        else:
            key = self._scores(lin_src, x, self.att_src, value)
            if root is None:
                query = key.new_zeros(given.num_dst, self.heads)
            else:
                query = self._scores(lin_dst, root, self.att_dst)
        edge_key = None
        if given.edge_attr is not None:
            edge_key = self._scores(self.lin_edge, as_rows(given.edge_attr), self.att_edge)
        return Operands(query, key, value, edge_key=edge_key), "additive", self.att_src

    def _scores(
        self, linear: torch.nn.Module, x: Tensor, att: Tensor, heads: Tensor | None = None
    ) -> Tensor:
        """Each head of ``linear(x)`` times its vectors in `att` [K, H, C], as [rows, K * H]."""
        if (weight := _dense.weight_of(linear)) is not None:
            folded = (att.unsqueeze(3) * weight.unflatten(0, att.shape[1:])).sum(2)
            if folded.requires_grad and not weight.requires_grad:
                x = x.clone()  # PyG does not keep it then, so the caller may change it in place.
            return torch.nn.functional.linear(x, folded.flatten(0, 1))
        heads = self._heads(linear, x) if heads is None else heads
        return torch.einsum("nhc,khc->nkh", heads, att).flatten(1)


class GATv2Conv(_Leaky, torch_geometric.nn.GATv2Conv):
    """PyG's `GATv2Conv`, with its arguments. Only edge features cost a row for each edge.

        weights = softmax(att · leaky_relu(lin_l(x[j]) + lin_r(x[i])) over the j into i)
        out[i] = sum(weights[j] * lin_l(x[j]) for j into i) + bias

    Heads, self-loops, shapes and errors are those of `GATConv`.

    Examples:
        >>> conv, x = GATv2Conv(4, 8, heads=2), torch.randn(2, 4)
        >>> out = conv(x, torch.tensor([[1], [0]]))  # Node 1 has only its loop.
        >>> out.shape, torch.allclose(out[1], conv.lin_l(x[1]) + conv.bias, atol=1e-5)
        (torch.Size([2, 16]), True)
    """

    _stock = torch_geometric.nn.GATv2Conv

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        return self._forward(x, edge_index, edge_attr, return_attention_weights)

    def _read(
        self,
        reduce: str,
        /,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        return_attention_weights: Any = None,
    ) -> Neighborhoods | Obstacle:
        given = self._read_graph(reduce, x, edge_index, edge_attr, None, return_attention_weights)
        if isinstance(given, Obstacle):
            return given
        if given.root is None:
            return obstacles.FEATURES
        if given.edge_attr is None or (self.lin_edge is not None and are_features(given.edge_attr)):
            return given
        return obstacles.EDGE_FEATURES

    def _operands(self, given: Neighborhoods) -> tuple[Operands, str, Tensor]:
        assert given.root is not None
        key = self._heads(self.lin_l, given.x)
        is_shared = self.share_weights and not given.is_pair
        query = key if is_shared else self._heads(self.lin_r, given.root)
        edge_attr = given.edge_attr
        edge_key = None if edge_attr is None else self._heads(self.lin_edge, as_rows(edge_attr))
        return Operands(query, key, key, self.att.squeeze(0), edge_key), "gatv2", self.att


def _has_two_node_types(given: Neighborhoods) -> bool:
    """Destinations that are the first rows of the sources, as in a sampled batch, are one type."""
    x, root = given.x, given.root
    if root is None or root is x or torch.compiler.is_compiling():
        return False
    return not are_plain((x, root)) or root.data_ptr() != x.data_ptr()
