"""Whole steps in a CUDA graph, and how often an eager one waits."""

import subprocess
import sys
import warnings

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from twins import edges, twins

N, E, K = 50, 300, 8
TYPES = [("a", "to", "b"), ("b", "to", "a"), ("a", "in", "a"), ("a", "on", "a")]


def bare(device):
    return torch.randn(N, K, device=device).double(), edges(E, N, N, device)


def relational(device):
    return *bare(device), torch.randint(torch.randint(1, 4, ()), (E,), device=device)


def featured(device):
    return *bare(device), torch.randn(E, 3, device=device).double()


def hetero(device):
    return {key: bare(device)[0] for key in "ab"}, {key: bare(device)[1] for key in TYPES}


def with_an_empty_type(device):
    xs, graphs = hetero(device)
    return xs | {"b": xs["b"][:0]}, {t: e[:, :0] if "b" in t else e for t, e in graphs.items()}


def sages():
    return stock.HeteroConv({t: stock.SAGEConv(K, K) for t in TYPES})


def attending(kind, types=TYPES, **options):
    return lambda: stock.HeteroConv({t: kind(K, K, 2, **options) for t in types})


CASES = {
    "SAGEConv": (lambda: stock.SAGEConv(K, K), bare),
    "GCNConv": (lambda: stock.GCNConv(K, K), bare),
    "GraphConv": (lambda: stock.GraphConv(K, K, "max"), bare),
    "GATConv": (lambda: stock.GATConv(K, K, 2), bare),
    "GATConv-edges": (lambda: stock.GATConv(K, K, 2, edge_dim=3, aggr="mean"), featured),
    "GATv2Conv": (lambda: stock.GATv2Conv(K, K, 2), bare),
    "GATv2Conv-edges": (lambda: stock.GATv2Conv(K, K, edge_dim=3, fill_value="max"), featured),
    "TransformerConv": (lambda: stock.TransformerConv(K, K, 2, beta=True, edge_dim=3), featured),
    "RGCNConv": (lambda: stock.RGCNConv(K, K, 3), relational),
    "RGCNConv-max": (lambda: stock.RGCNConv(K, K, 3, aggr="max"), relational),
    "FastRGCNConv": (lambda: stock.FastRGCNConv(K, K, 3), relational),
    "RGATConv": (lambda: stock.RGATConv(K, K, 3, heads=2), relational),
    "RGATConv-within": (
        lambda: stock.RGATConv(K, K, 3, num_blocks=2, attention_mechanism="within-relation"),
        relational,
    ),
    "HGTConv": (lambda: stock.HGTConv(K, K, (["a", "b"], TYPES), 2), hetero),
    "HANConv": (lambda: stock.HANConv(K, K, (["a", "b"], TYPES), 2), hetero),
    "HeteroConv": (sages, hetero),
    "HeteroConv-empty": (sages, with_an_empty_type),
    "HeteroConv-gat": (attending(stock.GATConv, add_self_loops=False), hetero),
    "HeteroConv-gatv2-loops": (attending(stock.GATv2Conv, TYPES[2:]), hetero),
    "HeteroConv-transformer": (attending(stock.TransformerConv), with_an_empty_type),
    "HeteroConv-gcn": (
        lambda: stock.HeteroConv({t: stock.GCNConv(K, K) for t in TYPES[2:]}),
        hetero,
    ),
}
each_case = pytest.mark.parametrize("name", CASES)
leaves = torch.utils._pytree.tree_leaves


def step(model, inputs):
    features = [x.requires_grad_() for x in leaves(inputs[0])]
    out = model(*inputs)
    out = out["a"] if isinstance(out, dict) else out
    return out.detach(), torch.autograd.grad(
        out.sin().sum(), [*model.parameters(), *features], allow_unused=True
    )


@each_case
def test_a_replay_follows_other_edges(gpu, name):
    make, draw = CASES[name]
    (reference, fused), inputs = twins(make(), gpu), draw(gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(fused, inputs)
    with torch.cuda.graph(graph, stream=stream):
        found = step(fused, inputs)
    for _ in range(3):
        others = draw(gpu)
        for mine, other in zip(leaves(inputs), leaves(others), strict=True):
            mine.detach().copy_(other)
        graph.replay()
        assert_close(found, step(reference, others))


@each_case
def test_an_eager_step_waits_once(gpu, name, monkeypatch):
    make, draw = CASES[name]
    (_, fused), inputs = twins(make(), gpu), draw(gpu)
    step(fused, inputs)
    events, wait = [], torch.cuda.Event.synchronize
    monkeypatch.setattr(torch.cuda.Event, "synchronize", lambda event: events.append(wait(event)))
    with (
        warnings.catch_warnings(record=True) as caught,
        torch.autograd.set_multithreading_enabled(False),
    ):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step(fused, inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(events) + sum("called a synchronizing" in str(each.message) for each in caught) == 1


def test_each_replay_drops_other_edges(gpu):
    (reference, fused), inputs = twins(stock.GATConv(K, K, 2, dropout=0.5), gpu), bare(gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(fused, inputs)
    with torch.cuda.graph(graph, stream=stream):
        out, _ = step(fused, inputs)
    outs = []
    for _ in range(400):
        graph.replay()
        outs.append(out.clone())
    spread, mean = torch.std_mean(torch.stack(outs), 0)
    assert spread.min() > 0
    assert ((mean - reference.eval()(*inputs)).abs() < 6 * spread / 400**0.5).all()


BAD_REPLAY = """
import torch, pyg_lib
edge_index = torch.zeros(2, 9, dtype=torch.int64, device="cuda")
plan = lambda: pyg_lib.ops.RelationPlan(edge_index, edge_index[0] * 0, 1, (3, 3))
plan()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    plan()
edge_index[1, 4] = 3
graph.replay()
torch.cuda.synchronize()
"""


@pytest.mark.slow
def test_a_replay_on_a_bad_id_trips_an_assertion(gpu):
    result = subprocess.run([sys.executable, "-c", BAD_REPLAY], capture_output=True, text=True)
    assert "RelationPlan: an id in the edges is out of range" in result.stdout + result.stderr
    assert result.returncode
