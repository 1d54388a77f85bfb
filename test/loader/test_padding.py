"""`pad=True`."""

import random

import numpy as np
import pytest
import torch
from loader_graphs import CITES, WRITES, assert_same, drawn, plain_graph, random_edges, typed_graph
from torch.utils.data import RandomSampler
from torch_geometric import nn
from torch_geometric.data import Data

from pyg_lib.loader import HGTLoader, LinkNeighborLoader, NeighborLoader

LOADERS = {
    "typed": lambda **more: NeighborLoader(typed_graph(), [3, 2], "user", **more),
    "plain": lambda **more: NeighborLoader(plain_graph(), [3, 2], shuffle=True, **more),
    "temporal": lambda **more: NeighborLoader(typed_graph(), [3], "item", time_attr="time", **more),
    "host": lambda **more: NeighborLoader(plain_graph(), [3], keep_on_host=["edge_index"], **more),
    "bidirectional": lambda **more: NeighborLoader(
        typed_graph(), [3, 2], "user", subgraph_type="bidirectional", **more
    ),
    "induced": lambda **more: NeighborLoader(plain_graph(), [2], subgraph_type="induced", **more),
    "links": lambda **more: LinkNeighborLoader(
        typed_graph(), [2], (WRITES, random_edges(30, 40, 70)), neg_sampling="binary", **more
    ),
    "hgt": lambda **more: HGTLoader(typed_graph(), [5, 5], "user", **more),
}


def without_padding(batch):
    """It also checks that padding follows the real rows, and that its edges keep to it."""
    batch = batch.clone()
    for store in batch.edge_stores:
        if "pad_edge_mask" not in store:
            continue
        ends = [batch[key] for key in store._key[::2]] if store._key else [store] * 2
        for nodes, ids in zip(ends, store.edge_index, strict=True):
            assert torch.equal(nodes.pad_node_mask[ids], store.pad_edge_mask)
    cuts = [
        (store, store[mask], names())
        for stores, mask, attrs in (
            (batch.node_stores, "pad_node_mask", "node_attrs"),
            (batch.edge_stores, "pad_edge_mask", "edge_attrs"),
        )
        for store in stores
        if mask in store
        for names in [getattr(store, attrs)]
    ]
    for store, is_real, names in cuts:
        count = int(is_real.sum())
        assert is_real[:count].all()
        for name in set(names) - {"edge_label_index", "edge_label", "input_id"}:
            store[name] = store[name].narrow(-1 if "index" in name else 0, 0, count)
        if "num_nodes" in store and "n_id" in names:
            store.num_nodes = count
    for store in batch.stores:
        del store["pad_node_mask"], store["pad_edge_mask"]
    return batch


def shapes(batch):
    return [
        (name, value.shape)
        for store in batch.stores
        for name, value in store.items()
        if torch.is_tensor(value)
    ]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "typed")) for name in LOADERS]
)
def test_padded_batches_have_one_shape_and_hold_the_others(device, name):
    epochs = []
    for pad in True, False:
        torch.manual_seed(0)
        epochs.append(drawn(LOADERS[name](batch_size=10, device=device, pad=pad)))
    for padded, batch in zip(*epochs, strict=True):
        assert shapes(padded) == shapes(epochs[0][0])
        for store in batch.stores:
            del store["num_sampled_nodes"], store["num_sampled_edges"]
        assert_same(without_padding(padded), batch, device)


def test_a_short_last_batch_has_the_same_rows_but_its_own_seeds(device):
    first, last = NeighborLoader(plain_graph(), [3], batch_size=50, device=device, pad=True)
    assert (first.x.shape, first.edge_index.shape) == (last.x.shape, last.edge_index.shape)
    assert (first.batch_size, last.batch_size) == (50, 10)


def test_a_batch_that_overflows_comes_whole(device):
    hub = torch.stack([torch.arange(1000), torch.ones(1000).long()])
    data = Data(x=torch.arange(1000), edge_index=hub)
    loader = NeighborLoader(data, [-1], device=device, pad=True)
    first, second, third = (batch for batch, _ in zip(loader, range(3), strict=False))
    assert len(first.x) == len(third.x) < 100
    assert (len(second.x), second.num_edges) == (1000, 1000)
    assert second.pad_node_mask.all()
    assert second.pad_edge_mask.all()


def test_padding_has_no_hubs_and_leaves_empty_types_empty(device):
    data = typed_graph()
    data["none"].x = torch.ones(0, 3)
    data["none", "to", "user"].update({"edge_index": random_edges(0, 1, 1), "y": torch.ones(0)})
    data[CITES].edge_index = random_edges(20_000, 70, 8)
    for batch in NeighborLoader(data, [-1], "item", batch_size=10, device=device, pad=True):
        assert (batch["none"].num_nodes, batch["none", "user"].num_edges) == (0, 0)
        padding = batch[CITES].edge_index[1, ~batch[CITES].pad_edge_mask]
        assert len(padding) > 1000
        assert padding.bincount().max() <= 32


def test_the_estimate_leaves_all_generators_as_they_were():
    generator = torch.Generator().manual_seed(1)
    data = plain_graph()
    before = torch.get_rng_state(), generator.get_state()
    NeighborLoader(data, [3], batch_size=10, shuffle=True, generator=generator, pad=True)
    assert torch.equal(before[0], torch.get_rng_state())
    assert torch.equal(before[1], generator.get_state())


class Shuffled(torch.utils.data.Sampler):
    def __iter__(self):
        return iter(random.sample(np.random.permutation(60).tolist(), 60))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"batch_sampler": iter([[0, 1], [2]])},
        lambda: {"sampler": RandomSampler(range(60), generator=torch.Generator().manual_seed(1))},
        lambda: {"sampler": Shuffled()},
    ],
)
def test_the_estimate_leaves_the_users_sampler_as_it_was(options):
    epochs = []
    for pad in False, True:
        random.seed(0)
        np.random.seed(0)
        loader = NeighborLoader(plain_graph(), [1], pad=pad, **options())
        epochs.append([batch.input_id.tolist() for batch in loader])
    assert epochs[0] == epochs[1] != []


@pytest.mark.slow
def test_a_model_compiles_once(device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model = torch.compile(nn.GraphSAGE(5, 4, 2).to(device), backend=backend, fullgraph=True)
    for batch in NeighborLoader(plain_graph(), [3, 2], batch_size=8, device=device, pad=True):
        model(batch.x, batch.edge_index)
    assert len(graphs) == 1
