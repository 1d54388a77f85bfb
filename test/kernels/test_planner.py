"""The native planner against its definition, to the last entry."""

import pytest
import torch
from torch.testing import assert_close

from pyg_lib import ops
from pyg_lib._kernels.backend import kernels_on
from pyg_lib._kernels.reference import planner as definition

SIZES = pytest.mark.parametrize(
    ("edges", "relations", "sources", "destinations"),
    [
        (0, 0, 0, 0),
        (0, 3, 2, 4),
        (1, 1, 1, 1),
        (7, 30, 5, 3),
        (300, 4, 9, 11),
        (70_000, 1500, 9000, 2000),
    ],
)


def ids(count, edges, device):
    return torch.randint(max(count, 1), (edges,), device=device)


def exact(record):
    return int(record[1])


@SIZES
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("with_sources", [False, True])
@pytest.mark.parametrize("spare", [False, True])
def test_one_list(device, edges, relations, sources, destinations, dtype, with_sources, spare):
    strided = torch.stack([ids(n, edges, device) for n in (sources, destinations, relations)], 1)
    edge_index, edge_type = strided.to(dtype).T[:2], strided[:, 2]
    counts, room_for = (relations, sources, destinations), (lambda _: edges) if spare else exact
    planners = kernels_on(device).planner, definition
    assert_close(
        *(p.group_by_pair(edge_index, edge_type, counts, with_sources, room_for) for p in planners)
    )
    assert_close(*(p.group_by_destination(edge_index, counts[1:], with_sources) for p in planners))


@pytest.mark.parametrize("bad", [None, (0, 3), (1, 5), (1, -1), (0, 2**40)])
def test_several_lists(device, bad):
    table = [(4, 1, 5, 3, 0, 5), (4, 0, 0, 5, 0, 5), (9, 2, 0, 5, 5, 3), (12, 1, 0, 5, 0, 5)]
    edge_index, records = torch.randint(3, (2, 12), device=device), []
    if bad:
        edge_index[bad[0], 3] = bad[1]

    def plan(planner):
        lists = planner.constants([value for row in table for value in row], edge_index).view(4, 6)
        room_for = lambda record: records.append(int(record[0])) or exact(record)  # noqa: E731
        return planner.group_by_pair(edge_index, lists, (3, 8, 8), True, room_for)

    assert_close(plan(kernels_on(device).planner), plan(definition))
    assert records == [bad is not None] * 2


@pytest.mark.parametrize("kept", [[1, 1, 1, 1], [0, 0, 1, 0], [1, 1, 0, 1], [0, 1, 0, 0]])
def test_move_rows(device, kept):
    counts, kept = torch.tensor([[0, 3, 0, 4, 2], [0, *kept]], device=device)
    ptr, new_ptr = (each.cumsum(0, dtype=torch.int32) for each in (counts, counts * kept))
    stays, rows = kept.repeat_interleave(counts), ids(9, 600, device).int()
    expected = (stays.cumsum(0) - 1).masked_fill(stays == 0, stays.sum()).int()[rows]
    for planner in kernels_on(device).planner, definition:
        assert_close(planner.move_rows(rows, ptr, new_ptr), expected)


@pytest.mark.parametrize("count", [0, 1, 1000, 1001, 8000, 20_000])
def test_constants(device, count):
    values = list(range(-5, count - 5))
    assert (
        kernels_on(device).planner.constants(values, torch.ones(1, device=device)).tolist()
        == values
    )


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_spare_pairs_change_no_result(device, monkeypatch, reduce):
    """A plan that a CUDA graph makes has them."""
    graph = torch.randint(6, (2, 40), device=device), torch.randint(3, (40,), device=device)
    x, weight, factors = (
        torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)
        for shape in [(6, 4), (4, 4, 2), (40,)]
    )

    def results():
        plan = ops.RelationPlan(*graph, 4, (6, 6))
        out = ops.relational_matmul(x, plan, weight, factors, reduce)
        return plan.num_pairs, (out, torch.autograd.grad(out.sin().sum(), (x, weight, factors)))

    pairs, expected = results()
    monkeypatch.setattr("pyg_lib.ops._graph.pairs.read_record", lambda *_: None)
    room, found = results()
    assert pairs < room
    assert_close(found, expected)
