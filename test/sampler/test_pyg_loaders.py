"""PyG's own loaders and walks, running on our samplers."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import Node2Vec
from torch_geometric.utils import dropout_path

NODES, EDGES = 40, 600


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(
        edge_index=torch.randint(NODES, (2, EDGES)),
        time=torch.randint(100, (NODES,)),
        edge_time=torch.randint(100, (EDGES,)),
        edge_weight=torch.randint(2, (EDGES,)).float(),
        num_nodes=NODES,
    )


def assert_edges_exist(batch, data):
    assert batch.num_edges > 0
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


@pytest.mark.parametrize("layout", ["int64", "int32", "EdgeIndex"])
def test_neighbor_loader(data, layout):
    convert = {"int64": torch.Tensor.long, "int32": torch.Tensor.int, "EdgeIndex": EdgeIndex}
    data.edge_index = convert[layout](data.edge_index)
    for i, batch in enumerate(NeighborLoader(data, [3, 2], batch_size=10)):
        assert_edges_exist(batch, data)
        assert batch.n_id[:10].tolist() == list(range(10 * i, 10 * i + 10))
        assert batch.num_sampled_edges == [30, 2 * batch.num_sampled_nodes[1]]


@pytest.mark.parametrize("scale", [1, 0.37])
def test_node_time(data, scale):
    data.time = data.time * scale
    batch = next(iter(NeighborLoader(data, [3, 2], batch_size=10, time_attr="time")))
    assert_edges_exist(batch, data)
    assert (batch.time <= batch.time[batch.batch]).all()


@pytest.mark.parametrize("scale", [1, 0.37])
def test_edge_time(data, scale):
    bounds, data.edge_time = torch.arange(NODES) + 10, data.edge_time * scale
    loader = NeighborLoader(data, [3, 2], batch_size=10, time_attr="edge_time", input_time=bounds)
    batch = next(iter(loader))
    assert_edges_exist(batch, data)
    assert (batch.edge_time <= bounds[batch.batch[batch.edge_index[0]]]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.int64])
def test_weights(data, dtype):
    data.edge_weight = data.edge_weight.to(dtype)
    batch = next(iter(NeighborLoader(data, [3, -1], batch_size=10, weight_attr="edge_weight")))
    assert_edges_exist(batch, data)
    assert (batch.edge_weight == 1).all()


def test_link_neighbor_loader(data):
    batch = next(iter(LinkNeighborLoader(data, [3], batch_size=10, neg_sampling_ratio=1.0)))
    assert_edges_exist(batch, data)
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :10]], data.edge_index[:, :10])


@pytest.fixture
def hub():
    """Three types of nodes that all point at one node, and a relation without edges."""
    torch.manual_seed(0)
    data = HeteroData(hub={"num_nodes": 1})
    for name in "abc":
        data[name].num_nodes = 50
        data[name, "hub"].edge_index = torch.stack([torch.randperm(50), torch.zeros(50).long()])
    data["hub", "a"].edge_index = torch.empty(2, 0, dtype=torch.int64)
    return data


@pytest.mark.parametrize("layout", [torch.Tensor.long, torch.Tensor.int, EdgeIndex])
def test_heterogeneous_loader(hub, layout):
    for edges in hub.edge_stores:
        edges.edge_index = layout(edges.edge_index)
    batch = next(iter(NeighborLoader(hub, [3, 3], input_nodes="hub")))
    assert batch["hub", "a"].num_sampled_edges == [0, 0]
    for name in "abc":
        edges = batch[name, "hub"]
        assert edges.num_sampled_edges == [3, 0]
        sources = hub[name, "hub"].edge_index[0, edges.e_id]
        assert torch.equal(batch[name].n_id[edges.edge_index[0]], sources)


@pytest.mark.slow
def test_workers_repeat_under_a_seed_and_differ_from_each_other(hub):
    seeds = ("hub", torch.tensor([0, 0]))
    loader = NeighborLoader(hub, [3], input_nodes=seeds, num_workers=2)

    def epoch():
        torch.manual_seed(1)
        return [[batch[name].n_id.tolist() for name in "abc"] for batch in loader]

    first, second = epoch()
    assert first != second
    assert epoch() == [first, second]


@pytest.mark.slow
def test_a_worker_raises_what_its_sampler_does(data):
    loader = NeighborLoader(data, [3], input_nodes=torch.tensor([NODES]), num_workers=1)
    with pytest.raises(RuntimeError, match=f"'seed' must hold node ids .* it holds {NODES}"):
        next(iter(loader))


@pytest.mark.parametrize(("p", "q"), [(1.0, 1.0), (0.5, 2.0)])
@pytest.mark.slow
def test_node2vec(data, p, q):
    model = Node2Vec(data.edge_index, 4, walk_length=5, context_size=2, p=p, q=q)
    edges = set(map(tuple, data.edge_index.t().tolist()))
    for variant in model, torch.jit.script(model):
        steps = variant.pos_sample(torch.arange(10))
        assert steps.shape == (40, 2)
        assert set(map(tuple, steps.tolist())) <= edges


def test_dropout_path(data, device):
    edge_index = data.edge_index.to(device)
    kept, mask = dropout_path(edge_index, p=0.1)
    assert 0 < kept.size(1) < EDGES
    assert torch.equal(kept, edge_index[:, mask])


def test_nodes_may_have_the_weights_attribute_too(data):
    typed = HeteroData()
    typed["v"].update({"weight": torch.ones(NODES), "num_nodes": NODES})
    typed["v", "a", "v"].update({"edge_index": data.edge_index, "weight": data.edge_weight})
    typed["v", "b", "v"].edge_index = data.edge_index
    loader = NeighborLoader(typed, [3], input_nodes="v", batch_size=NODES, weight_attr="weight")
    assert next(iter(loader))["v", "a", "v"].weight.unique().tolist() == [1]


def test_weights_that_only_nodes_have_are_refused(hub):
    hub["a"].weight = torch.ones(50)
    with pytest.raises(RuntimeError, match="'edge_weight_dict' must weigh an edge type"):
        next(iter(NeighborLoader(hub, [3], input_nodes="hub", weight_attr="weight")))


def test_each_type_may_keep_its_times_in_another_dtype(hub):
    for name, dtype in zip("abc", [torch.int64, torch.float32, torch.float64], strict=True):
        hub[name].time = torch.arange(50, dtype=dtype)
    options = {"input_nodes": "hub", "time_attr": "time", "input_time": torch.tensor([2.5])}
    batch = next(iter(NeighborLoader(hub, [-1], **options)))
    assert [batch[name].time.tolist() for name in "abc"] == [[0, 1, 2]] * 3
