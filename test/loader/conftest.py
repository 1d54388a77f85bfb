import pytest
import torch
import torch_geometric.sampler.utils


@pytest.fixture(autouse=True)
def _pyg_keeps_the_order_of_edges(monkeypatch):
    """Its sort leaves a node's edges in any order, and the same draws then find other ones."""
    torch.manual_seed(0)
    monkeypatch.setattr(
        torch_geometric.sampler.utils, "index_sort", lambda keys: keys.sort(stable=True)
    )
