import io

import pytest
import torch
from oracle import raises

from pyg_lib.ops import EdgePlan, graph_attention

EDGES = torch.tensor([[0, 4, 2], [1, 1, 3]])
ones = torch.ones


def attend(device, **changes):
    given = {"query": ones(4, 2, 3), "key": ones(5, 2, 3), "value": ones(5, 2, 6), "graph": EDGES}
    return graph_attention(
        **{name: a.to(device) if hasattr(a, "to") else a for name, a in (given | changes).items()}
    )


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"score": "cosine"}, ValueError, "'score' must be one of ('dot', 'additive', 'gatv2')"),
        ({"score": "gatv2"}, ValueError, "'att' must be a tensor if 'score' is 'gatv2'"),
        ({"att": ones(2, 3)}, ValueError, "'att' must be None if 'score' is 'dot'"),
        ({"dropout": 1.5}, ValueError, "'dropout' must lie in [0, 1], but it is 1.5"),
        ({"scale": "1"}, TypeError, "'scale' must be a number, but it is '1'"),
        ({"scale": ones(2)}, TypeError, "'scale' must be a number, but it is tensor("),
        ({"key": None}, TypeError, "'key' must be a tensor, but it is None"),
        ({"graph": [[0], [1]]}, TypeError, "'graph' must be a tensor or an EdgePlan"),
        ({"graph": EDGES.T}, RuntimeError, "'graph' must have shape [2, edges], but it has shape"),
        ({"graph": EDGES.float()}, RuntimeError, "'graph' must hold integers"),
        ({"graph": EDGES + 1}, IndexError, "each source in 'edge_index' must lie in [0, 5)"),
        (
            {"query": ones(3, 2, 3)},
            IndexError,
            "each destination in 'edge_index' must lie in [0, 3)",
        ),
        (
            {"score": "additive"},
            RuntimeError,
            "'query' must have shape [destinations, heads], but it has shape [4, 2, 3]",
        ),
        (
            {"key": ones(5, 2, 4)},
            RuntimeError,
            "'key' must have shape [sources, heads, key_width] with key_width = 3",
        ),
        (
            {"edge_value": ones(2, 2, 6)},
            RuntimeError,
            "'edge_value' must have shape [edges, heads, value_width] with edges = 3",
        ),
        (
            {"graph": EdgePlan(EDGES, (6, 4))},
            RuntimeError,
            "'key' must have shape [sources, heads, key_width] with sources = 6",
        ),
        ({"edge_type": ones(3)}, RuntimeError, "'edge_type' must hold integers"),
        ({"edge_score": ones(3, 2).bool()}, RuntimeError, "'edge_score' must be float16, bfloat16"),
        ({"key": ones(5, 2, 3).double()}, RuntimeError, "'key' must have the dtype and device of"),
    ],
)
def test_bad_arguments(anywhere, changes, kind, message):
    with raises(f"graph_attention: {message}", kind):
        attend(anywhere, **changes)


def test_a_plan_refuses_bad_edges_and_sizes(anywhere):
    with raises(
        "EdgePlan: each source in 'edge_index' must lie in [0, 4), but that of edge 1 is 4"
    ):
        EdgePlan(EDGES.to(anywhere), (4, 4))
    with raises("EdgePlan: 'size' must be a pair (num_src, num_dst), but it is 5", TypeError):
        EdgePlan(EDGES.to(anywhere), 5)
    with raises("EdgePlan: 'size[0]' must lie in [0, 2**31 - 1), but it is -1"):
        EdgePlan(EDGES.to(anywhere), (-1, 4))


def stored(plan):
    file = io.BytesIO()
    torch.save(plan, file)
    return torch.load(io.BytesIO(file.getvalue()))


def test_a_stored_plan_opens(device):
    plan = stored(EdgePlan(EDGES.to(device), (5, 4)))
    assert repr(plan) == f"EdgePlan(3 edges, size (5, 4), on {device})"
    assert torch.equal(attend(device, graph=plan), attend(device))


@pytest.mark.parametrize("vector", range(7))
def test_a_damaged_plan_is_refused(vector):
    plan = EdgePlan(EDGES, (5, 4))
    plan._tensors[vector][1] += 1
    with raises("EdgePlan: 'plan."):
        attend("cpu", graph=stored(plan))
