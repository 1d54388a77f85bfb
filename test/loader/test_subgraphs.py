"""What PyG needs torch-sparse for: induced subgraphs and `HGTLoader`."""

import pytest
import torch
from loader_graphs import CITES, plain_graph, typed_graph
from torch_geometric.data import HeteroData

from pyg_lib.loader import HGTLoader, LinkNeighborLoader, NeighborLoader


def assert_induced(batch, data):
    """It has exactly the edges among its nodes, with their attributes."""
    batch = batch.cpu()
    for store, whole in zip(batch.edge_stores, data.edge_stores, strict=True):
        key = store._key
        ids = [batch[end].n_id for end in key[::2]] if key else [batch.n_id] * 2
        inside = torch.isin(whole.edge_index[0], ids[0]) & torch.isin(whole.edge_index[1], ids[1])
        assert store.e_id.sort().values.tolist() == inside.nonzero()[:, 0].tolist()
        found = torch.stack([each[end] for each, end in zip(ids, store.edge_index, strict=True)])
        assert torch.equal(found, whole.edge_index[:, store.e_id])
        assert torch.equal(store.edge_weight, whole.edge_weight[store.e_id])
        assert "num_sampled_edges" not in store


def test_induced_subgraphs(device):
    plain, typed = plain_graph(), typed_graph()
    options = {"batch_size": 8, "device": device}
    for loader in (
        NeighborLoader(plain, [2, 2], subgraph_type="induced", **options),
        NeighborLoader(plain, [], subgraph_type="induced", batch_size=30, device=device),
        NeighborLoader(typed, [2, 1], "user", directed=False, **options),
        LinkNeighborLoader(typed, [1], CITES, subgraph_type="induced", **options),
    ):
        batch = next(iter(loader))
        assert batch.node_stores[0].x.device == device
        assert_induced(batch, loader.data)


def test_hgt_batches_have_their_counts_and_all_edges(device):
    data, counts = typed_graph(), {"user": [0, 2], "item": [5, 3], "shop": [1, 1]}
    for batch in HGTLoader(data, counts, "user", batch_size=20, device=device):
        users, items = batch["user"].n_id, batch["item"].n_id
        assert (len(users.unique()), len(items.unique()), batch["shop"].num_nodes) == (22, 8, 0)
        assert torch.equal(users[:20], batch["user"].input_id)
        assert set(batch["user"]) == {*data["user"], "n_id", "input_id", "batch_size"}
        assert torch.equal(batch["item"].x, data["item"].x.to(device)[items])
        assert_induced(batch, data)


@pytest.mark.slow
def test_hgt_draws_by_the_square_of_the_weights():
    # Seed 0 has the neighbours 2 and 3, and seed 1 has only 3. So they weigh 1/2 and 3/2.
    data = HeteroData(item={"num_nodes": 4})
    data[CITES].edge_index = torch.tensor([[2, 3, 3], [0, 0, 1]])
    loader = HGTLoader(data, [1], "item")
    share = sum(int(loader([0, 1])["item"].n_id[2]) == 2 for _ in range(600)) / 600
    assert abs(share - 0.1) < 0.04


def test_hgt_follows_only_some_edges_of_a_hub():
    data = HeteroData(item={"num_nodes": 200})
    data[CITES].edge_index = torch.stack([torch.arange(1, 200), torch.zeros(199).long()])
    assert HGTLoader(data, [999], "item")([0])["item"].num_nodes == 51
