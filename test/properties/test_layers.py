"""Accelerated models against PyG's, on any schema and batch, and with bad ids."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as stock
from hypothesis import given
from hypothesis import strategies as st
from strategies import are_ids, generators, indices, laid_out, sizes, tensors, with_bad_value
from twins import assert_agree, twins

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:There exist node types"),
]

WIDTH = 4
BIPARTITE = {
    **{
        f"sage-{aggr}": partial(stock.SAGEConv, WIDTH, WIDTH, aggr)
        for aggr in ("mean", "sum", "max", "min")
    },
    "graph": partial(stock.GraphConv, WIDTH, WIDTH),
    "gin": lambda: stock.GINConv(torch.nn.Linear(WIDTH, WIDTH), train_eps=True),
    "gat": partial(stock.GATConv, WIDTH, 2, 2, add_self_loops=False),
    "gatv2": partial(stock.GATv2Conv, WIDTH, 2, 2, add_self_loops=False),
    "transformer": partial(stock.TransformerConv, WIDTH, 2, 2),
}
WITHIN_A_TYPE = BIPARTITE | {
    "gcn": partial(stock.GCNConv, WIDTH, WIDTH),
    "light": stock.LGConv,
    "gat-loops": partial(stock.GATConv, WIDTH, 2, 2),
}
RELATIONAL = {
    "rgcn": partial(stock.RGCNConv, WIDTH, WIDTH),
    "rgcn-max": partial(stock.RGCNConv, WIDTH, WIDTH, aggr="max"),
    "rgcn-blocks": partial(stock.RGCNConv, WIDTH, WIDTH, num_blocks=2),
    "rgcn-diagonal": partial(stock.RGCNConv, WIDTH, WIDTH, num_blocks=WIDTH),
    "fast-bases": partial(stock.FastRGCNConv, WIDTH, WIDTH, num_bases=2),
    "rgat": partial(stock.RGATConv, WIDTH, 2, heads=2),
    "rgat-within": partial(stock.RGATConv, WIDTH, 2, attention_mechanism="within-relation"),
}


class Batch:
    """Of a random schema. Types may be empty, and both dictionaries come in any order."""

    def __init__(self, data, device):
        self.data, self.device = data, device
        self.nodes = {key: data.draw(sizes(7)) for key in "abcd"[: data.draw(sizes(4, least=1))]}
        ends = st.sampled_from(list(self.nodes))
        count = data.draw(sizes(5, least=1))
        self.edge_types = [(data.draw(ends), f"to{i}", data.draw(ends)) for i in range(count)]
        self.xs = {key: self.rows(self.nodes[key]) for key in self.shuffled(self.nodes)}
        self.graphs = {
            each: self.edges(self.nodes[each[0]], self.nodes[each[2]])
            for each in self.shuffled(self.edge_types)
        }
        torch.manual_seed(data.draw(generators).initial_seed())

    def shuffled(self, keys):
        return self.data.draw(st.permutations(list(keys)))

    def rows(self, count):
        rows = self.data.draw(tensors((count, WIDTH), torch.float64, self.device))
        return rows.requires_grad_(self.data.draw(st.booleans()))

    def ids(self, count, bound):
        return self.data.draw(indices((count,), bound, st.just(torch.int64), self.device))

    def edges(self, *size):
        count = self.data.draw(sizes(12) | st.just(70)) if min(size) else 0
        return self.data.draw(
            laid_out(torch.stack([self.ids(count, n) for n in size]), self.device)
        )

    def in_the_schemas_order(self, layer, inputs):
        xs, graphs = inputs
        return xs, {each: graphs[each] for each in self.edge_types if each in graphs}

    def models(self, kind):
        if kind == "HeteroConv":
            return twins(self.hetero_conv(), self.device)
        metadata = list(self.nodes), self.edge_types
        models = twins(getattr(stock, kind)(WIDTH, WIDTH, metadata, heads=2), self.device)
        if kind == "HGTConv":  # In any other order, PyG's gives edge types each other's weights.
            models[0].register_forward_pre_hook(self.in_the_schemas_order)
        return models

    def hetero_conv(self):
        layers = {}
        for each in self.edge_types:
            choices = WITHIN_A_TYPE if each[0] == each[2] else BIPARTITE
            layers[each] = choices[self.data.draw(st.sampled_from(list(choices)))]()
        aggr = self.data.draw(st.sampled_from(["sum", "mean", "max", "cat"]))
        return stock.HeteroConv(layers, aggr)


def reading(keys):
    """A loss of some types only. `HANConv` gives None for one that no edge reaches."""
    return lambda out: [
        *(out[key] for key in keys if out.get(key) is not None),
        torch.zeros((), requires_grad=True),
    ]


each_typed_layer = pytest.mark.parametrize("kind", ["HeteroConv", "HGTConv", "HANConv"])


@each_typed_layer
@given(data=st.data())
def test_typed_layers(anywhere, kind, data):
    batch = Batch(data, anywhere)
    models = batch.models(kind)
    for each in data.draw(st.lists(st.sampled_from(batch.edge_types), unique=True))[1:]:
        del batch.graphs[each]
    read = reading(data.draw(st.lists(st.sampled_from(list(batch.nodes)), min_size=1)))
    assert_agree(*models, batch.xs, batch.graphs, read=read, is_fused=None)


@each_typed_layer
@given(data=st.data())
def test_an_id_beyond_its_own_type_names_the_edge_type(anywhere, kind, data):
    batch = Batch(data, anywhere)
    models = batch.models(kind)
    edge_type = data.draw(st.sampled_from(batch.edge_types))
    size = [batch.nodes[end] for end in edge_type[::2]]
    edges = batch.graphs[edge_type] = data.draw(with_bad_value(batch.graphs[edge_type], min(size)))
    if all(map(are_ids, edges, size)):
        assert_agree(*models, batch.xs, batch.graphs, read=reading(batch.nodes), is_fused=None)
        return
    with pytest.raises((RuntimeError, IndexError), match=edge_type[1]):
        models[1](batch.xs, batch.graphs)


@given(st.data(), st.sampled_from([*WITHIN_A_TYPE, *RELATIONAL]), st.booleans())
def test_single_layers(anywhere, data, name, is_damaged):
    batch = Batch(data, anywhere)
    nodes, relations = data.draw(st.tuples(sizes(7, least=1), sizes(4, least=1)))
    x, graph = batch.rows(nodes), [batch.edges(nodes, nodes)]
    if name in RELATIONAL:
        graph.append(batch.ids(graph[0].shape[1], relations))
    layer = RELATIONAL[name](relations) if name in RELATIONAL else WITHIN_A_TYPE[name]()
    models, bounds = twins(layer, anywhere), (nodes, relations)
    if is_damaged:
        at = data.draw(st.sampled_from(range(len(graph))))
        graph[at] = data.draw(with_bad_value(graph[at], bounds[at]))
    if all(map(are_ids, graph, bounds)):
        assert_agree(*models, x.requires_grad_(), *graph)
        return
    error = IndexError if name.startswith("rgat") else (RuntimeError, IndexError)
    with pytest.raises(error, match=r"edge_(index|type)"):
        models[1](x, *graph)
