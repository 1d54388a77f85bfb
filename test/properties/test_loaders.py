"""Our loader and `only_seeds` on any schema, features and fan-outs, and with bad ids."""

from unittest import mock

import pytest
import torch
import torch_geometric.loader
from hypothesis import given
from hypothesis import strategies as st
from strategies import are_ids, indices, sizes, tensors, with_bad_value
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv
from twins import results, twins

from pyg_lib.loader import NeighborLoader
from pyg_lib.nn import _cuts, only_seeds

pytestmark = pytest.mark.slow

WIDTH, CPU = 3, torch.device("cpu")


def ids(data, count, bound):
    return data.draw(indices((count,), bound, st.just(torch.int64), CPU))


def draw_graph(data):
    """Each node type has an edge type of its own, so that every layer gives it rows."""
    graph, names = HeteroData(), "abc"[: data.draw(sizes(3, least=1))]
    for name in names:
        rows, width = data.draw(sizes(30, least=1)), data.draw(sizes(37))
        dtype = data.draw(st.sampled_from([torch.uint8, torch.float16, torch.int64]))
        graph[name].x = data.draw(tensors((rows, WIDTH), torch.float64, CPU))
        graph[name].extra = (torch.arange(rows * width) % 199).view(rows, width).to(dtype)
    ends = st.sampled_from(names)
    pairs = [
        *zip(names, names, strict=True),
        *data.draw(st.lists(st.tuples(ends, ends), max_size=3)),
    ]
    for number, pair in enumerate(pairs):
        store, count = graph[pair[0], f"to{number}", pair[1]], data.draw(sizes(60))
        store.edge_index = torch.stack([ids(data, count, graph[end].num_nodes) for end in pair])
        store.edge_attr = torch.arange(count) + 0.5
    return graph


def draw_options(data, graph, fan_outs):
    seeds = ids(data, data.draw(sizes(6, least=1)), graph["a"].num_nodes).unique()
    return {
        "num_neighbors": data.draw(st.lists(fan_outs, min_size=1, max_size=3)),
        "input_nodes": ("a", seeds),
        "batch_size": data.draw(sizes(4, least=1)),
    }


@given(data=st.data(), replace=st.booleans(), disjoint=st.booleans())
def test_a_batch_is_part_of_its_graph(device, data, replace, disjoint):
    graph = draw_graph(data)
    options, seeds = draw_options(data, graph, st.integers(-1, 3)), []
    for batch in NeighborLoader(
        graph, **options, replace=replace, disjoint=disjoint, device=device
    ):
        batch = batch.cpu()
        seeds += batch["a"].n_id[: batch["a"].batch_size].tolist()
        for name, store in batch.node_items():
            assert torch.equal(store.x, graph[name].x[store.n_id])
            assert torch.equal(store.extra, graph[name].extra[store.n_id])
        for key, store in batch.edge_items():
            ends = [batch[n].n_id[row] for n, row in zip(key[::2], store.edge_index, strict=True)]
            assert torch.equal(torch.stack(ends), graph[key].edge_index[:, store.e_id])
            assert torch.equal(store.edge_attr, graph[key].edge_attr[store.e_id])
    assert seeds == options["input_nodes"][1].tolist()


@given(data=st.data())
def test_whole_neighbourhoods_are_those_of_pygs_loader(device, data):
    graph = draw_graph(data)
    options = draw_options(data, graph, st.just(-1))
    theirs = torch_geometric.loader.NeighborLoader(graph, **options)
    for batches in zip(NeighborLoader(graph, **options, device=device), theirs, strict=True):
        for name in "n_id", "e_id":
            found, expected = (
                {key: sorted(each.tolist()) for key, each in batch.collect(name).items()}
                for batch in batches
            )
            assert found == expected


@given(data=st.data())
def test_an_id_beyond_its_type_is_refused_at_once(device, data):
    graph = draw_graph(data)
    options = draw_options(data, graph, st.just(2))
    key = data.draw(st.sampled_from(graph.edge_types))
    size = [graph[end].num_nodes for end in key[::2]]
    edges = graph[key].edge_index = data.draw(with_bad_value(graph[key].edge_index, min(size)))
    if all(map(are_ids, edges, size)):
        assert len(list(NeighborLoader(graph, **options, device=device))) > 0
        return
    with pytest.raises((ValueError, IndexError, RuntimeError), match=key[1]):
        NeighborLoader(graph, **options, device=device)


class Layers(torch.nn.Module):
    def __init__(self, edge_types, aggr, depth):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            HeteroConv({key: SAGEConv(WIDTH, WIDTH, aggr) for key in edge_types})
            for _ in range(depth)
        )

    def forward(self, xs, edges):
        for conv in self.convs:
            xs = {key: x.tanh() for key, x in conv(xs, edges).items()}
        return xs["a"]


@given(data=st.data(), aggr=st.sampled_from(["mean", "sum", "max"]), depth=sizes(4, least=1))
def test_only_seeds_keeps_their_rows_and_all_gradients(device, data, aggr, depth):
    graph = draw_graph(data)
    options = draw_options(data, graph, st.integers(-1, 3))
    batch = next(iter(NeighborLoader(graph, **options, device=device)))
    stock, fused = twins(Layers(graph.edge_types, aggr, depth), device)
    inputs, seeds = (batch.x_dict, batch.edge_index_dict), batch["a"].batch_size
    expected = results(stock, inputs, read=lambda out: out[:seeds])
    with mock.patch.object(_cuts, "_LEAST_SAVED", {"cpu": 1, "cuda": 1}), only_seeds(fused, batch):
        found = results(fused, inputs, read=lambda out: out[:seeds])
    torch.testing.assert_close((found[0][:seeds], found[1]), (expected[0][:seeds], expected[1]))
