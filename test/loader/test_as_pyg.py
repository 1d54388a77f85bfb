"""Under one seed, our loaders yield the batches of PyG's."""

import copy

import numpy as np
import pytest
import torch
import torch_geometric.loader as stock
from loader_graphs import (
    CITES,
    READS,
    WRITES,
    assert_all_same,
    assert_same,
    drawn,
    plain_graph,
    random_edges,
    typed_graph,
)
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling, NeighborSampler
from torch_geometric.sampler.base import NumNeighbors

from pyg_lib import loader as ours


def compare(name, device, data, *arguments, **options):
    options = {"batch_size": 16} | options
    expected = drawn(getattr(stock, name)(data, *arguments, **options))
    loader = getattr(ours, name)(data, *arguments, device=device, **options)
    assert len(loader) == len(expected)
    assert_all_same(drawn(loader), expected, device)


def add_one(batch):
    batch.count = batch.num_nodes + 1
    return batch


def drop_counts(output):
    output.num_sampled_nodes = None
    return output


OPTIONS = {
    "plain": {},
    "shuffled": {"shuffle": True, "drop_last": True},
    "replace": {"replace": True},
    "disjoint": {"disjoint": True},
    "bidirectional": {"subgraph_type": "bidirectional"},
    "transform": {"transform": add_one},
    "transform_sampler_output": {"transform_sampler_output": drop_counts, "disjoint": True},
    "main_process": {"filter_per_worker": False},
}
each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
each_graph = pytest.mark.parametrize("make", [plain_graph, typed_graph])


def of_users(data, value):
    return ("user", value) if isinstance(data, HeteroData) else value


def of_writes(data, value):
    return (WRITES, value) if isinstance(data, HeteroData) else value


@each_graph
@each_option
def test_nodes(device, make, options):
    data = make()
    compare("NeighborLoader", device, data, [3, 2], of_users(data, None), **options)


@each_graph
@each_option
@pytest.mark.slow
def test_links(device, make, options):
    data = make()
    links = of_writes(data, random_edges(20, 40, 60))
    compare("LinkNeighborLoader", device, data, [3, 2], links, torch.rand(20, 2), **options)


@each_graph
@pytest.mark.slow
def test_weights(device, make):
    data = make()
    for store in data.edge_stores:
        store.edge_weight = store.edge_weight * (torch.rand(store.num_edges) < 0.5)
    # A GPU draws in its own way, so there only all edges of some weight are the same.
    fanouts = [2, 2] if device.type == "cpu" else [-1, -1]
    compare(
        "NeighborLoader", device, data, fanouts, of_users(data, None), weight_attr="edge_weight"
    )


@each_graph
@pytest.mark.parametrize("strategy", ["uniform", "last"])
@pytest.mark.parametrize(("attr", "given"), [("time", False), ("time", True), ("edge_time", True)])
@pytest.mark.slow
def test_times(device, make, attr, given, strategy):
    data, time = make(), torch.randint(100, (20,)) if given else None
    seeds = of_users(data, torch.randint(40, (20,)))
    compare(
        "NeighborLoader", device, data, [3, 2], seeds, time, time_attr=attr,
        temporal_strategy=strategy,
    )  # fmt: skip


@pytest.mark.parametrize("edge_type", [None, WRITES, CITES, ("user", "likes", "user")])
@pytest.mark.parametrize("negatives", [("binary", 0.5), ("triplet", 1), ("triplet", 3)])
@pytest.mark.parametrize("attr", [None, "edge_time"])
@pytest.mark.slow
def test_negatives(device, edge_type, negatives, attr):
    data, links = typed_graph() if edge_type else plain_graph(), random_edges(20, 40, 40)
    compare(
        "LinkNeighborLoader", device, data, [3], (edge_type, links) if edge_type else links,
        edge_label_time=attr and torch.randint(100, (20,)), time_attr=attr,
        neg_sampling=NegativeSampling(*negatives),
    )  # fmt: skip


class EvenNegatives(NegativeSampling):
    def sample(self, num_samples, endpoint, num_nodes=None):
        return 2 * torch.randint(num_nodes // 2, (num_samples,))


@pytest.mark.parametrize("attr", [None, "time"])
def test_a_subclass_draws_its_own_negatives(device, attr):
    compare(
        "LinkNeighborLoader", device, plain_graph(), [3], random_edges(20, 40, 40),
        edge_label_time=attr and torch.randint(100, (20,)), time_attr=attr,
        neg_sampling=EvenNegatives("triplet"),
    )  # fmt: skip


@pytest.mark.parametrize("filter_per_worker", [False, True])
def test_a_subclass_may_add_to_each_batch(device, filter_per_worker):
    class Counting(ours.NeighborLoader):
        def filter_fn(self, out):
            return add_one(super().filter_fn(out))

    options = {"batch_size": 32, "filter_per_worker": filter_per_worker, "device": device}
    batches = Counting(plain_graph(), [2], **options)
    assert [batch.count - batch.num_nodes for batch in batches] == [1, 1]


@pytest.mark.slow
def test_labels_of_links(device):
    data, labels = plain_graph(), torch.arange(300) % 3
    compare(
        "LinkNeighborLoader", device, data, [2], None, labels, neg_sampling_ratio=1, batch_size=99
    )
    data.edge_label_index = data.edge_index[:, :9]
    compare("LinkNeighborLoader", device, data, [2], data.edge_label_index, neg_sampling="triplet")
    compare("LinkNeighborLoader", device, typed_graph(), [2], ("user", "item"), batch_size=99)


@pytest.mark.slow
def test_ways_to_give_seeds(device):
    data = plain_graph()
    narrow = torch.tensor([7, 1], dtype=torch.int32), np.array([7, 1], dtype=np.uint32)
    for seeds in data.train_mask, [5, 3, 5], *narrow:
        compare("NeighborLoader", device, data, [2], seeds)
    compare("NeighborLoader", device, data, [2], [5, 3], input_id=torch.tensor([8, 9]))
    compare("NeighborLoader", device, typed_graph(), [2], "item", batch_size=40)
    compare("NeighborLoader", device, data, [2], batch_size=1, batch_sampler=[[4, 2], [9]])
    assert list(ours.NeighborLoader(data, [2], [], device=device, pad=True)) == []


@pytest.mark.slow
def test_ways_to_give_fan_outs(device):
    data = typed_graph()
    for fanouts in (
        [-1, 0, 2],
        {WRITES: np.array([1, 2]), READS: np.array([3, 0]), CITES: (1, 1)},
        {WRITES: [1, 2], READS: [3, 0], CITES: [-1, 1]},
        NumNeighbors({READS: [3, 0]}, default=[1, 1]),
        [],
    ):
        compare("NeighborLoader", device, data, fanouts, "user")
    compare("NeighborLoader", device, plain_graph(), np.array([2, 2]))


@pytest.mark.slow
def test_ways_to_give_edges(device):
    data = plain_graph()
    data.edge_index = data.edge_index[:, data.edge_index[1].argsort()]
    compare("NeighborLoader", device, data, [2, 2], is_sorted=True)
    narrow = Data(x=data.x, edge_index=data.edge_index.int())
    compare("NeighborLoader", device, narrow, [2, 2], disjoint=True)
    expected = drawn(stock.NeighborLoader(data, [2], batch_size=30))
    data.edge_index = EdgeIndex(data.edge_index)
    assert_all_same(
        drawn(ours.NeighborLoader(data, [2], batch_size=30, device=device)), expected, device
    )


def test_graphs_without_edges(device):
    compare("LinkNeighborLoader", device, Data(num_nodes=9), [2], random_edges(5, 9, 9))
    data = HeteroData(item={"num_nodes": 9})
    compare("LinkNeighborLoader", device, data, [], (CITES, random_edges(5, 9, 9)))
    data[CITES].update({"edge_index": random_edges(0, 9, 9), "edge_attr": torch.ones(0, 3)})
    compare("NeighborLoader", device, data, [2], "item")


@pytest.mark.slow
def test_the_graphs_own_ids_are_kept(device):
    data = plain_graph()
    data.update({"n_id": torch.arange(60) * 2, "e_id": torch.arange(300) * 3, "batch": data.y})
    compare("NeighborLoader", device, data, [2])
    compare("NeighborLoader", device, data, [2], disjoint=True)


def test_a_transform_that_looks_up_labels_on_the_cpu(device):
    labels = torch.rand(40)

    def attach(batch):
        batch["user"].y = labels[batch["user"].input_id]
        return batch

    compare("NeighborLoader", device, typed_graph(), [2], "user", transform=attach)


def test_a_subclass_of_data(device):
    class Columns(Data):
        def __cat_dim__(self, key, *arguments):
            return 1 if key == "x" else super().__cat_dim__(key, *arguments)

    data = Columns(x=torch.randn(3, 20), edge_index=random_edges(50, 20, 20))
    compare("NeighborLoader", device, data, [2])


@each_graph
def test_a_sampler_of_pyg(device, make):
    data = make()
    sampler = NeighborSampler(data, [3, 2], time_attr="time")
    compare("NeighborLoader", device, data, [], of_users(data, None), neighbor_sampler=sampler)


@pytest.mark.slow
def test_any_other_sampler(device):
    data = plain_graph()
    for sampler in (
        NeighborSampler(data, [2], sample_direction="backward"),
        type("Own", (NeighborSampler,), {})(data, [2]),
    ):
        compare("NeighborLoader", device, data, [], neighbor_sampler=sampler)


def test_loaders_share_a_sampler(device):
    data = typed_graph()
    first = ours.NeighborLoader(data, [3, 2], "user", batch_size=20, device=device)
    second = ours.NeighborLoader(
        data, [], "user", batch_size=20, device=device, neighbor_sampler=first.node_sampler
    )
    assert second.node_sampler is first.node_sampler
    assert_all_same(drawn(second), drawn(first))


@pytest.mark.slow
def test_the_samplers_options_may_be_set_later(device):
    data = plain_graph()
    mine = ours.NeighborLoader(data, [3], batch_size=30, device=device)
    theirs = stock.NeighborLoader(data, [3], batch_size=30)
    assert mine.node_sampler.num_neighbors.values == [3]
    for name, value in ("num_neighbors", [1, 2]), ("replace", True), ("disjoint", True):
        for loader in mine, theirs:
            setattr(loader.node_sampler, name, value)
        assert_all_same(drawn(mine), drawn(theirs), device)
    mine.node_sampler = theirs.node_sampler = NeighborSampler(data, [0])
    assert_all_same(drawn(mine), drawn(theirs), device)
    with pytest.raises(AttributeError, match="can be set, not 'edge_weight'"):
        ours.NeighborLoader(data, [3]).node_sampler.edge_weight = data.edge_weight


@pytest.mark.parametrize("stage", ["transform_sampler_output", "transform"])
def test_an_epoch_has_a_length_and_goes_on_after_an_error(device, stage):
    calls = iter(range(4))

    def fail_once(value):
        if next(calls) == 1:
            raise KeyError
        return value

    options = {"batch_size": 15, "device": device, stage: fail_once}
    batches = iter(ours.NeighborLoader(plain_graph(), [1], **options))
    assert (len(batches), next(batches).input_id[0]) == (4, 0)
    with pytest.raises(KeyError):
        next(batches)
    assert [batch.input_id[0] for batch in batches] == [30, 45]
    assert list(batches) == []


def test_a_call_gives_one_batch(device):
    data = typed_graph()
    loader = ours.NeighborLoader(data, [-1], "user", device=device)
    assert repr(loader) == "NeighborLoader()"
    assert_same(loader([3, 1]), stock.NeighborLoader(data, [-1], "user")([3, 1]), device)


def test_batches_go_where_the_edges_are(device):
    data = typed_graph()
    expected = drawn(stock.NeighborLoader(data, [3], "user", batch_size=20))
    loader = ours.NeighborLoader(copy.copy(data).to(device), [3], "user", batch_size=20)
    assert_all_same(drawn(loader), expected, device)


def test_without_a_device_attributes_stay_where_they_are(gpu):
    data = plain_graph().to(gpu, "x", "y")
    loaders = (each.NeighborLoader(data, [3], batch_size=20) for each in (ours, stock))
    assert_all_same(*map(drawn, loaders))


@each_graph
def test_the_data_is_left_as_it_was(device, make):
    data = make()
    before = [(store._key, dict(store), set(vars(store))) for store in data.stores]
    values = copy.deepcopy(data)
    links = of_writes(data, None)
    for batch in ours.LinkNeighborLoader(data, [3], links, batch_size=99, device=device, pad=True):
        batch.node_stores[0].x.zero_()
    for store, (key, mapping, names) in zip(data.stores, before, strict=True):
        assert (store._key, list(store), set(vars(store))) == (key, list(mapping), names)
        assert all(store[name] is value for name, value in mapping.items())
    assert torch.equal(data.node_stores[0].x, values.node_stores[0].x)


@pytest.mark.slow
def test_each_epoch_sees_changed_attributes(device):
    data = plain_graph()
    loaders = [
        ours.NeighborLoader(data, [2], batch_size=30, device=device),
        stock.NeighborLoader(data, [2], batch_size=30),
    ]
    for change in (
        lambda: data.x.add_(1),
        lambda: data.update({"y": data.y + 1, "more": torch.rand(60)}),
        lambda: data.pop("edge_attr"),
    ):
        change()
        assert_all_same(*map(drawn, loaders), device)
