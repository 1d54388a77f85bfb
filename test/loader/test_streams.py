"""The GPU works ahead on another stream, which the model must never notice."""

import pytest
import torch
from loader_graphs import assert_all_same, drawn, random_edges, typed_graph
from torch_geometric.data import Data

from pyg_lib.loader import LinkNeighborLoader, NeighborLoader

NODES = 20_000


def numbered_graph():
    """Each row of `x` repeats its node's id, and each edge's attribute holds its ends."""
    edges = random_edges(10 * NODES, NODES, NODES)
    x = torch.arange(NODES).view(-1, 1).repeat(1, 64)
    return Data(x=x, edge_index=edges, edge_attr=edges.t().contiguous())


def faults(batch):
    ends = batch.n_id[batch.edge_index].t() != batch.edge_attr
    if "pad_edge_mask" in batch:
        ends &= batch.pad_edge_mask[:, None]
    seeds = batch.n_id[: batch.batch_size] != batch.input_id
    return (batch.x != batch.n_id[:, None]).sum() + ends.sum() + seeds.sum()


def stall():
    torch.cuda._sleep(10_000_000)


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("on_host", [(), ["x"], ["x", "edge_index"]])
def test_a_slow_model_reads_its_own_batch(gpu, on_host, pad):
    """Its batch is freed long before it reads it, and on a stream that changes."""
    options = {"batch_size": 2000, "device": gpu, "keep_on_host": on_host, "pad": pad}
    batches, found = iter(NeighborLoader(numbered_graph(), [5, 5], **options)), []
    for step, stream in enumerate([torch.cuda.current_stream(), torch.cuda.Stream()] * 5):
        with torch.cuda.stream(stream):
            batch = next(batches)
            stall()
            found.append(faults(batch) + (batch.input_id[0] != 2000 * step))
            del batch
    torch.cuda.synchronize()
    assert not torch.stack(found).any()


def test_a_fast_model_waits_for_its_batch(gpu, monkeypatch):
    loader = NeighborLoader(numbered_graph(), [5, 5], batch_size=2000, device=gpu)
    take = loader._assembler._columns.take
    monkeypatch.setattr(loader._assembler._columns, "take", lambda *args: stall() or take(*args))
    assert not torch.stack([faults(batch) for batch in loader]).any()


def test_an_epoch_waits_for_what_is_still_being_written(gpu):
    data = numbered_graph().to(gpu)
    x, data.x = data.x, torch.zeros_like(data.x)
    loader = NeighborLoader(data, [5], batch_size=10_000)
    for _ in range(5):
        stall()
    data.x.copy_(x)
    assert not torch.stack([faults(batch) for batch in loader]).any()


@pytest.mark.parametrize("kind", ["nodes", "padded", "host", "links"])
def test_no_batch_waits_for_a_stream(gpu, kind):
    data, options = typed_graph(), {"batch_size": 4, "device": gpu, "time_attr": "time"}
    if kind == "links":
        links = ("user", "item"), random_edges(40, 40, 70)
        loader = LinkNeighborLoader(
            data, [3, 2], links, None, torch.ones(40), neg_sampling="binary", **options
        )
    else:
        on_host = ["x"] if kind == "host" else []
        loader = NeighborLoader(
            data, [3, 2], "user", pad=kind == "padded", keep_on_host=on_host, **options
        )
    batches = iter(loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(next(batches).num_nodes for _ in range(10))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_capture_may_begin_while_batches_are_under_way(gpu):
    loader = NeighborLoader(numbered_graph(), [5, 5], batch_size=2000, device=gpu)
    expected, found = drawn(loader), []
    torch.manual_seed(0)
    for batch in loader:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            count = faults(batch)
        graph.replay()
        assert count == 0
        found.append(batch)
    assert_all_same(found, expected)


def test_a_capture_cannot_load_but_may_drop_an_iterator(gpu):
    loader = NeighborLoader(numbered_graph(), [5], batch_size=2000, device=gpu)
    asked, dropped = iter(loader), iter(loader)
    batch, _ = next(asked), next(dropped)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del dropped
        with pytest.raises(RuntimeError, match="cannot capture the loading of a batch"):
            next(asked)
        count = faults(batch)
    graph.replay()
    assert count == 0
