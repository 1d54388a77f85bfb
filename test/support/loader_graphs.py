"""Small graphs with attributes of every kind, and a comparison of batches."""

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

WRITES, READS, CITES = (
    ("user", "writes", "item"),
    ("item", "rev_writes", "user"),
    ("item", "to", "item"),
)


def random_edges(count, sources, destinations):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(destinations, (count,))])


def plain_graph():
    """No two edges join the same nodes, so that an edge and its reverse have one id."""
    edges = torch.triu_indices(60, 60, 1)[:, torch.randperm(1770)[:300]]
    return Data(
        x=torch.randn(60, 5),
        y=torch.randint(3, (60,)),
        time=torch.randint(100, (60,)),
        train_mask=torch.rand(60) < 0.5,
        edge_index=torch.where(torch.rand(300) < 0.5, edges, edges.flip(0)),
        edge_attr=torch.randn(300, 2, 3),
        edge_time=torch.rand(300) * 100,
        edge_weight=torch.rand(300),
        pair_index=torch.randint(9, (2, 300)),
        centres=torch.randn(7, 5),
        name="plain",
    )


def typed_graph():
    data = HeteroData(name="typed", centres=torch.randn(7, 5))
    data["user"].update({"x": torch.randn(40, 5), "y": torch.randint(3, (40,))})
    data["item"].update({"x": torch.randn(70, 5), "code": np.arange(70), "unit": 3})
    data["shop"].num_nodes = 6
    data[WRITES].edge_index = random_edges(200, 40, 70)
    data[READS].edge_index = data[WRITES].edge_index.flip(0)
    data[CITES].edge_index = random_edges(150, 70, 70)
    for store in data["user"], data["item"]:
        store.time = torch.randint(100, (store.num_nodes,))
    for store in data.edge_stores:
        store.edge_time, store.edge_weight = torch.rand(2, store.num_edges) * 100
    return data


def drawn(loader, seed=0):
    torch.manual_seed(seed)
    return list(loader)


def assert_same(batch, expected, device=None):
    """With a `device`, all tensors of `batch` must be there."""
    assert type(batch) is type(expected)
    assert [store._key for store in batch.stores] == [store._key for store in expected.stores]
    for store, other in zip(batch.stores, expected.stores, strict=True):
        assert store._parent() is batch
        assert set(store) == set(other), store._key
        for name, value in store.items():
            if isinstance(value, torch.Tensor):
                assert value.device == (device or other[name].device), name
                torch.testing.assert_close(
                    value,
                    other[name],
                    rtol=0,
                    atol=0,
                    check_device=False,
                    msg=f"{store._key}: {name}",
                )
            else:
                assert value == other[name], name


def assert_all_same(batches, expected, device=None):
    assert expected
    for batch, other in zip(batches, expected, strict=True):
        assert_same(batch, other, device)
