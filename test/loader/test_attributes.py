"""Attributes that are no tensors on the device, sparse adjacency, and stores."""

import numpy as np
import pytest
import torch
import torch_geometric.loader as stock
from loader_graphs import WRITES, assert_all_same, drawn, plain_graph, random_edges, typed_graph
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.transforms import ToSparseTensor

from pyg_lib.loader import LinkNeighborLoader, NeighborLoader
from pyg_lib.loader._placement import Placement

pytestmark = pytest.mark.slow


def mapped(path, values):
    np.save(path / "x.npy", values.numpy())
    return np.load(path / "x.npy", mmap_mode="r")


def field_of_records(path, values):
    records = np.zeros(len(values), dtype=[("flag", "i1"), ("x", "f4", values.shape[1:])])
    records["x"] = values.numpy()
    return records["x"]


def loaded(path, values):
    torch.save(values, path / "x.pt")
    return torch.load(path / "x.pt", mmap=True)


FORMS = {
    "tensor": lambda path, x: x,
    "gaps": lambda path, x: x.repeat(1, 2)[:, :5],
    "transposed": lambda path, x: x.t().contiguous().t(),
    "array": lambda path, x: x.numpy(),
    "backwards": lambda path, x: x.flip(0).numpy()[::-1],
    "records": field_of_records,
    "memmap": mapped,
    "mmap": loaded,
}


@pytest.mark.parametrize("on_host", [(), ["x", "edge_attr", "pair_index"], ["x", "edge_index"]])
@pytest.mark.parametrize("form", FORMS)
def test_features_in_any_form_and_place(device, tmp_path, form, on_host):
    data = plain_graph()
    expected = drawn(stock.NeighborLoader(data, [3, 2], batch_size=16))
    data.x = FORMS[form](tmp_path, data.x)
    loader = NeighborLoader(data, [3, 2], batch_size=16, device=device, keep_on_host=on_host)
    assert_all_same(drawn(loader), expected, device)


def test_in_pure_torch(anywhere):
    data = typed_graph()
    loader = NeighborLoader(data, [-1], "user", batch_size=16, device=anywhere, keep_on_host=["x"])
    expected = drawn(stock.NeighborLoader(data, [-1], "user", batch_size=16))
    assert_all_same(drawn(loader), expected, anywhere)


@pytest.mark.parametrize(("spare", "graph"), [(2**22, "cuda"), (2**10, "cpu")])
def test_what_does_not_fit_stays_on_the_host(gpu, monkeypatch, spare, graph):
    monkeypatch.setattr(Placement, "spare_bytes", lambda self: spare)
    data = Data(
        x=torch.randn(2**14, 2**10), y=torch.rand(2**14), edge_index=random_edges(999, 99, 99)
    )
    before = torch.cuda.memory_allocated()
    loaders = [NeighborLoader(data, [3], range(99), batch_size=16, device=gpu) for _ in range(2)]
    assert torch.cuda.memory_allocated() - before < 2**22
    assert loaders[0].node_sampler.device.type == graph
    del loaders[0]  # The other still reads the pages that it locked.
    assert data.x.is_pinned()
    expected = drawn(stock.NeighborLoader(data, [3], torch.arange(99), batch_size=16))
    assert_all_same(drawn(loaders.pop()), expected, gpu)
    assert not data.x.is_pinned()


def test_a_mapped_file_is_never_locked(gpu, tmp_path):
    data = Data(x=loaded(tmp_path, torch.randn(2**14, 2**10)), edge_index=random_edges(99, 99, 99))
    loader = NeighborLoader(data, [3], batch_size=16, device=gpu, keep_on_host="x")
    batch = next(iter(loader))
    assert not data.x.is_pinned()
    assert torch.equal(batch.x.cpu(), data.x[batch.n_id.cpu()])


def test_lists_text_and_rare_tensors(device):
    words = [f"node {i}" for i in range(60)]
    data = Data(edge_index=random_edges(99, 60, 60), x=torch.eye(60).to_sparse(), words=words)
    data.names, data.phase = np.array(words), (torch.arange(60) * 1j).conj()
    for batch in NeighborLoader(data, [2], batch_size=30, device=device):
        assert batch.words == [words[i] for i in batch.n_id] == list(batch.names)
        assert torch.equal(batch.phase, batch.n_id * -1j)
        assert torch.equal(batch.x.to_dense().argmax(1), batch.n_id)


def test_an_attribute_that_was_reshaped_in_place(device):
    data = Data(y=torch.rand(60, 1), edge_index=random_edges(99, 60, 60), num_nodes=60)
    loader = NeighborLoader(data, [2], batch_size=60, device=device)
    data.y.squeeze_(1)
    assert torch.equal(next(iter(loader)).y.cpu(), data.y)


def test_a_learnt_attribute_gets_its_gradient_and_is_never_stale(device):
    data = Data(
        x=torch.nn.Parameter(torch.zeros(60, device=device)), edge_index=random_edges(99, 60, 60)
    )
    for step, batch in enumerate(NeighborLoader(data, [2], batch_size=10, device=device)):
        assert (batch.x == step).all()
        (grad,) = torch.autograd.grad(batch.x.sum(), data.x)
        assert torch.equal(grad.nonzero()[:, 0], batch.n_id.sort().values)
        data.x.data += 1


@pytest.mark.parametrize("on_host", [(), ["tf"]])
def test_a_tensor_frame(device, on_host):
    torch_frame = pytest.importorskip("torch_frame")
    nested = torch_frame.data.MultiNestedTensor.from_tensor_mat
    ragged = nested([[torch.arange(i % 4)] for i in range(60)])
    features = {
        torch_frame.numerical: torch.randn(60, 1),
        torch_frame.multicategorical: ragged,
        torch_frame.text_tokenized: {"input_ids": ragged},
    }
    frame = torch_frame.TensorFrame(features, {kind: [kind.name] for kind in features})
    data = HeteroData(item={"tf": frame}, item__to__item={"edge_index": random_edges(99, 60, 60)})
    for batch in NeighborLoader(
        data, [2], "item", batch_size=30, device=device, keep_on_host=on_host
    ):
        assert batch["item"].tf.device == device
        assert batch["item"].tf.cpu() == frame[batch["item"].n_id.cpu()]
    assert frame.feat_dict[torch_frame.text_tokenized]["input_ids"] is ragged


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("name", ["adj_t", "adj"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_adjacency(device, layout, name, pad):
    weights = torch.rand(40, 70) * (torch.rand(40, 70) < 0.1)
    matrix = (weights.t() if name == "adj_t" else weights).to_sparse(layout=layout)
    data = HeteroData(user={"num_nodes": 40}, item={"num_nodes": 70})
    data[WRITES].update({name: matrix, "edge_attr": matrix.values() * 2})
    for batch in NeighborLoader(data, [-1], "item", batch_size=35, device=device, pad=pad):
        found, users = batch[WRITES][name], batch["user"].n_id.cpu()
        assert (found.layout, found.device) == (layout, device)
        assert "edge_index" not in batch[WRITES]
        values = found._values() if found.is_sparse else found.values()
        assert torch.equal(values * 2, batch[WRITES].edge_attr)
        dense = found.cpu().to_dense().t() if name == "adj_t" else found.cpu().to_dense()
        assert dense.shape == (len(users), batch["item"].num_nodes)
        real = batch["user"].pad_node_mask.cpu() if pad else torch.ones_like(users).bool()
        expected = weights[users][:, batch["item"].n_id[:35].cpu()] * real[:, None]
        assert torch.equal(dense[:, :35], expected)
    assert len(LinkNeighborLoader(data, [1], WRITES, device=device)) == matrix._nnz()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_adjacency_beside_links_or_stale_attributes(device):
    links, labels = random_edges(9, 60, 60), torch.rand(9)
    data = Data(edge_index=plain_graph().edge_index, edge_time=torch.rand(300), num_nodes=60)
    data = ToSparseTensor(layout=torch.sparse_csr)(data)
    data = Data(edge_label=labels, edge_label_index=links, **data.to_dict())
    batch = LinkNeighborLoader(data, [2], links, labels, device=device)([4, 5]).cpu()
    assert torch.equal(batch.edge_label, labels[4:6])
    assert torch.equal(batch.edge_time, data.edge_time[batch.e_id])
    data.edge_attr = torch.ones(301)
    with pytest.raises(ValueError, match="'edge_attr' must have a row for each of the 300 edges"):
        NeighborLoader(data, [2])


def stores_of(data):
    features, graph = MyFeatureStore(), MyGraphStore()
    for store in data.node_stores:
        for name in {"x", "time"}.intersection(store):
            features.put_tensor(store[name], group_name=store._key, attr_name=name, index=None)
    for store in data.edge_stores:
        time = data[store._key[0]].time if store._key else data.time
        order = (store.edge_index[1] * 100 + time[store.edge_index[0]]).argsort()
        edges = tuple(store.edge_index[:, order])
        graph.put_edge_index(edges, store._key, "coo", is_sorted=True, size=store.size())
    return features, graph


@pytest.mark.parametrize("time_attr", [None, "time"])
def test_the_stores_of_a_plain_graph(device, time_attr):
    arguments = stores_of(plain_graph()), [3, 2], torch.arange(30)
    expected = drawn(stock.NeighborLoader(*arguments, time_attr=time_attr, batch_size=16))
    loader = NeighborLoader(*arguments, time_attr=time_attr, batch_size=16, device=device)
    assert_all_same(drawn(loader), expected, device)


@pytest.mark.parametrize("time_attr", [None, "time"])
def test_the_stores_of_a_typed_graph(device, time_attr):
    data = typed_graph()
    stores, options = stores_of(data), {"time_attr": time_attr, "batch_size": 50, "device": device}
    time = time_attr and torch.full((200,), 50)
    for batch in LinkNeighborLoader(stores, [3], WRITES, None, time, **options):
        for key, x in batch.x_dict.items():
            assert torch.equal(x, data[key].x.to(device)[batch[key].n_id])
        for key in batch.edge_types:
            edges = torch.stack([each[key] for each in stores[1].coo()[:2]]).to(device)
            for end, ids, stored in zip(key[::2], batch[key].edge_index, edges, strict=True):
                assert torch.equal(batch[end].n_id[ids], stored[batch[key].e_id])
            assert not time_attr or (batch[key[0]].time[batch[key].edge_index[0]] <= 50).all()
        assert batch[WRITES].num_edges > 0


def test_a_store_of_learnt_features_is_never_stale(device):
    features, graph = stores_of(plain_graph())
    learnt = torch.nn.Parameter(torch.zeros(60, device=device))
    features.put_tensor(learnt, group_name=None, attr_name="x", index=None)
    loader = NeighborLoader((features, graph), [2], torch.arange(60), batch_size=10, device=device)
    for step, batch in enumerate(loader):
        assert (batch.x == step).all()
        assert torch.autograd.grad(batch.x.sum(), learnt)[0].sum() == batch.num_nodes
        learnt.data += 1
