"""The rows of the layers' test matrix, in a module that other processes can import.

A layer joins `test/nn/test_matrix.py` by one line of `ROWS`. If it takes a new kind of graph, it
also needs a `Stack` for that kind.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch_geometric.nn as stock
from torch import Tensor

WIDTH, TYPES = 4, 3
KEYS = [f"type{i}" for i in range(9)]
EDGE_TYPES = [(KEYS[0], "to", KEYS[1]), (KEYS[1], "to", KEYS[0]), (KEYS[1], "to", KEYS[1])]


class Stack(torch.nn.Module):
    """Two layers between flat tensors, since not every exporter takes a dictionary.

    `draw(nodes, edges)` makes its inputs: the nodes first, and then any `edge_index`.
    """

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def explained(self, x, edge_index, *rest):
        """The model and the arguments for an `Explainer`, which wants `edge_index` second."""
        return _ByKeyword(self), x, edge_index, {"rest": rest}


class _ByKeyword(torch.nn.Module):
    def __init__(self, model, has_edges=True):
        super().__init__()
        self.model, self.has_edges = model, has_edges

    def forward(self, x, edge_index, rest):
        return self.model(x, edge_index, *rest) if self.has_edges else self.model(x, *rest)


class _Edgeless(Stack):
    def explained(self, x, *rest):
        no_edges = x.new_zeros(2, 0, dtype=torch.int64)
        return _ByKeyword(self, has_edges=False), x, no_edges, {"rest": rest}


class TypedRows(_Edgeless):
    def forward(self, x: Tensor, types: Tensor) -> Tensor:
        return self.second(self.first(x, types).tanh_(), types)

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), torch.randperm(nodes) % TYPES


class KeyedRows(_Edgeless):
    """Gives no rows to the first key, and reads no output of the second."""

    def __init__(self, first, second):
        super().__init__(first, second)
        self.keys = KEYS[1:]

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first({key: x[i:] for i, key in enumerate(self.keys)})
        out = self.second({key: rows.tanh_() for key, rows in hidden.items()})
        return torch.cat([out[key] for key in self.keys[1:]])

    def draw(self, nodes, edges):
        return (torch.randn(nodes, WIDTH),)


class Relations(Stack):
    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index, edge_type).tanh_(), edge_index, edge_type)

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), *_relations(nodes, edges)


class NodeIds(Relations):
    """The ids come in a column, since an `Explainer` wants a matrix."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        hidden = self.first(x[:, 0], edge_index, edge_type).tanh_()
        return self.second(hidden, edge_index, edge_type)

    def draw(self, nodes, edges):
        return torch.randint(WIDTH, (nodes, 1)), *_relations(nodes, edges)


class Bipartite(Relations):
    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        hidden = self.first((x, x[2:]), edge_index, edge_type).tanh_()
        return self.second((x, hidden), edge_index, edge_type)

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), *_relations(nodes - 2, edges)


class Plain(Stack):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).tanh(), edge_index)

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), torch.randint(nodes, (2, edges))


class Weighted(Stack):
    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index, weight).tanh_(), edge_index, weight)

    def draw(self, nodes, edges):
        source = torch.randint(nodes, (edges,))
        edge_index = torch.stack([source, (source + torch.randint(1, nodes, (edges,))) % nodes])
        return torch.randn(nodes, WIDTH), edge_index, torch.rand(edges) + 0.5


class Featured(Stack):
    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index, edge_attr).tanh_(), edge_index, edge_attr)

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), torch.randint(nodes, (2, edges)), torch.randn(edges, 3)


class Attributed(Stack):
    def forward(
        self, x: Tensor, edge_index: Tensor, types: Tensor, edge_type: Tensor, edge_attr: Tensor
    ) -> Tensor:
        hidden = self.first(x, edge_index, types, edge_type, edge_attr).tanh()
        return self.second(hidden, edge_index, types, edge_type, edge_attr)

    def draw(self, nodes, edges):
        edge_index, edge_type = _relations(nodes, edges)
        types, edge_attr = torch.randperm(nodes) % TYPES, torch.randn(edges, 2)
        return torch.randn(nodes, WIDTH), edge_index, types, edge_type, edge_attr


class Hetero(Stack):
    """Reads one node type only, so that some parameters get no gradient."""

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return _ByType.forward(self, *_split(x, edge_index))

    def explained(self, x, edge_index):
        return _ByType(self.first, self.second), *_split(x, edge_index), {}

    def draw(self, nodes, edges):
        return torch.randn(nodes, WIDTH), torch.randint(nodes, (2, edges))


class _ByType(Stack):
    def forward(self, x_dict, edges):
        hidden = self.first(x_dict, edges)
        return self.second({key: rows.tanh() for key, rows in hidden.items()}, edges)[KEYS[0]]


def _split(x, edge_index):
    edges = {key: edge_index[:, i:] for i, key in enumerate(EDGE_TYPES)}
    return {KEYS[0]: x, KEYS[1]: x.cos()}, edges


def _relations(nodes, edges):
    return torch.randint(nodes, (2, edges)), torch.randint(TYPES, (edges,))


def masking_by_relation(model):
    """Mends each stock `RGCNConv`, which holds the mask of all edges against each relation's."""

    def mend(layer):
        parts = []

        def split(_, inputs):
            if layer.explain:
                mask = layer._edge_mask.sigmoid() if layer._apply_sigmoid else layer._edge_mask
                parts.extend(mask[inputs[2] == each] for each in range(layer.num_relations))

        def explain_message(inputs):
            return inputs * parts.pop(0).unsqueeze(1)

        layer.register_forward_pre_hook(split)
        layer.explain_message = explain_message

    for layer in model.modules():
        if type(layer) is stock.RGCNConv:
            mend(layer)
    return model


class Row(NamedTuple):
    stack: type[Stack]
    layer: Callable[[int], torch.nn.Module]
    """Makes the stock layer from its input width, which is -1 for a lazy one."""
    may_fail_as_stock: str = ""
    """Globs of the cells that are skipped if the stock layer fails them. The others must pass."""


def _rgcn(stack=Relations, **options):
    return Row(stack, lambda width: stock.RGCNConv(width, WIDTH, TYPES, **options))


def _cached(width):
    layer = stock.RGCNConv(width, WIDTH, TYPES)
    layer.cached = True
    return layer


def _hetero_conv(width):
    return stock.HeteroConv({key: stock.SAGEConv(width, WIDTH) for key in EDGE_TYPES})


def _hetero_attention(kind, **options):
    def make(width):
        return stock.HeteroConv({key: kind(width, WIDTH // 2, 2, **options) for key in EDGE_TYPES})

    return Row(Hetero, make, "test_script test_autocast test_onnx")


def _attention(kind, stack, may_fail_as_stock="", **options):
    return Row(stack, lambda width: kind(width, WIDTH // 2, 2, **options), may_fail_as_stock)


class _Light(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.conv = stock.Linear(width, WIDTH), stock.LGConv()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv(self.linear(x), edge_index)


class _Wrapped(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = stock.SAGEConv(width, WIDTH)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class _WideHAN(torch.nn.Module):
    """A narrow one's ReLU cuts nodes off, and an `Explainer` then tells zero from rounding."""

    def __init__(self, width):
        super().__init__()
        self.conv = stock.HANConv(width, 8 * WIDTH, (KEYS[:2], EDGE_TYPES), heads=8)

    def forward(self, x_dict, edges):
        out = self.conv(x_dict, edges)
        return {key: rows.unflatten(1, (8, WIDTH)).mean(1) for key, rows in out.items()}


ROWS = {
    "SAGEConv": Row(Plain, lambda width: stock.SAGEConv(width, WIDTH)),
    "SAGEConv-max": Row(Plain, lambda width: stock.SAGEConv(width, WIDTH, "max"), "test_onnx"),
    "GraphConv": Row(Weighted, lambda width: stock.GraphConv(width, WIDTH)),
    "GCNConv": Row(Weighted, lambda width: stock.GCNConv(width, WIDTH), "test_onnx test_script"),
    "GINConv": Row(
        Plain, lambda width: stock.GINConv(stock.Linear(width, WIDTH), train_eps=True), "test_onnx"
    ),
    "LGConv": Row(Plain, _Light),
    "GATConv": _attention(stock.GATConv, Featured, "test_script test_onnx", edge_dim=3),
    "GATv2Conv": _attention(stock.GATv2Conv, Plain, "test_script test_onnx", residual=True),
    "TransformerConv": _attention(
        stock.TransformerConv, Featured, "test_onnx", edge_dim=3, beta=True
    ),
    "HeteroConv": Row(Hetero, _hetero_conv, "test_script test_autocast"),
    "HeteroConv-gat": _hetero_attention(stock.GATConv, add_self_loops=False),
    "HeteroConv-transformer": _hetero_attention(stock.TransformerConv),
    "to_hetero": Row(
        Hetero, lambda w: stock.to_hetero(_Wrapped(w), (KEYS[:2], EDGE_TYPES)), "test_script"
    ),
    "FastRGCNConv": Row(
        Relations,
        lambda width: stock.FastRGCNConv(width, WIDTH, TYPES, 2),
        "test_explainer test_script",
    ),
    "HeteroLinear": Row(TypedRows, lambda width: stock.HeteroLinear(width, WIDTH, TYPES)),
    "HeteroDictLinear": Row(KeyedRows, lambda width: stock.HeteroDictLinear(width, WIDTH, KEYS)),
    "RGCNConv": _rgcn(),
    "RGCNConv-bare": _rgcn(aggr="add", root_weight=False, bias=False, flow="target_to_source"),
    "RGCNConv-bases": _rgcn(num_bases=2),
    "RGCNConv-blocks": _rgcn(num_blocks=2),
    "RGCNConv-diagonal": _rgcn(num_blocks=WIDTH),
    "RGCNConv-ids": _rgcn(NodeIds),
    "RGCNConv-ids-bases": _rgcn(NodeIds, num_bases=1),
    "RGCNConv-bipartite": _rgcn(Bipartite),
    "RGCNConv-max": _rgcn(aggr="max")._replace(may_fail_as_stock="test_onnx"),
    "RGCNConv-loop": _rgcn(aggr="var")._replace(may_fail_as_stock="test_onnx"),
    "RGCNConv-cached": Row(Relations, _cached),
    "HEATConv": Row(Attributed, lambda w: stock.HEATConv(w, WIDTH, TYPES, TYPES, 2, 2, 2), "*"),
    "HGTConv": Row(Hetero, lambda w: stock.HGTConv(w, WIDTH, (KEYS[:2], EDGE_TYPES), 2), "*"),
    "HANConv": Row(Hetero, _WideHAN, "*"),
    "RGATConv": Row(Relations, lambda w: stock.RGATConv(w, WIDTH // 2, TYPES, heads=2), "*"),
}
