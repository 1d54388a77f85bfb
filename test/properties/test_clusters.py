"""Grids against exact arithmetic, and matchings and partitions against what makes them valid."""

import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import damage, integer_dtypes, outcomes, whole_and_damaged
from samples import edges_of, graph, listed, weights
from strategies import EXTREMES, FLOATS, INTEGERS, are_ids, are_offsets, indices, laid_out, sizes

from pyg_lib.ops import graclus_cluster, grid_cluster


def check_cells(ids, pos, size, start, end):
    """Points share a number only if they share a cell, and the grid's own cells come first."""
    cells, counts = [()] * len(pos), []
    for axis, values in enumerate(pos.T.tolist() if len(pos) else []):
        values, side = list(map(Fraction, values)), Fraction(size[axis].item())
        low = min(values) if start is None else Fraction(start[axis].item())
        high = max(values) if end is None else Fraction(end[axis].item())
        assert side > 0
        cells = [(*cell, (v - low) // side) for cell, v in zip(cells, values, strict=True)]
        counts.append(max((high - low) // side + 1, 0))
    assert len(set(ids)) == len(set(cells)) == len(set(zip(ids, cells, strict=True)))
    for id_, cell in zip(ids, cells, strict=True):
        if all(0 <= at < count for at, count in zip(cell, counts, strict=True)):
            assert id_ == sum(at * math.prod(counts[:axis]) for axis, at in enumerate(cell))
        else:
            assert id_ >= math.prod(counts)


def grid(draw, dtype, device, coordinates, sides):
    """`pos`, `size`, `start` and `end`."""
    points, axes = draw(sizes(5)), draw(sizes(3))

    def tensor(values, *shape):
        flat = torch.tensor([draw(values) for _ in range(math.prod(shape))], dtype=dtype)
        return draw(laid_out(flat.view(shape), device))

    corners = [tensor(coordinates, axes) if draw(st.booleans()) else None for _ in range(2)]
    return [tensor(coordinates, points, axes), tensor(sides, axes), *corners]


@given(st.data(), st.sampled_from(FLOATS + INTEGERS))
def test_grid(device, data, dtype):
    coordinates = st.integers(-100 if dtype.is_signed else 0, 100)
    arguments = grid(data.draw, dtype, device, coordinates, st.sampled_from([1, 2, 8, 64]))
    check_cells(listed(grid_cluster(*arguments)), *arguments)


@given(st.data())
def test_grids_of_extreme_integers(device, data):
    numbers = st.sampled_from([0, 1, 2**62, -(2**62), *EXTREMES])
    sides = st.sampled_from([2**62, 2**63 - 1, 2**32, 1, 0, -1])
    arguments = grid(data.draw, torch.int64, device, numbers, sides)
    for cells in outcomes("grid_cluster", True, grid_cluster, *arguments):
        check_cells(listed(cells), *arguments)


@given(st.data(), st.sampled_from([math.nan, math.inf, -math.inf, 2.0**63, -(2.0**100)]))
def test_a_point_that_no_cell_can_hold(device, data, value):
    pos, axis = torch.zeros(3, 2, device=device), data.draw(st.integers(0, 1))
    pos[data.draw(st.integers(0, 2)), axis] = value
    corners = [data.draw(st.sampled_from([None, pos.new_zeros(2)])) for _ in range(2)]
    assert outcomes("grid_cluster", True, grid_cluster, pos, pos.new_ones(2), *corners) == []


@whole_and_damaged
@given(st.data(), sizes(12), st.booleans())
def test_graclus(device, is_damaged, data, num_nodes, is_weighted):
    rowptr, col = graph(data.draw, num_nodes, num_nodes, device)
    weight = weights(data.draw, len(col), device, least=-1) if is_weighted else None
    arguments = [rowptr, col, weight]
    if is_damaged:
        damage(data.draw, arguments, data.draw(st.sampled_from([num_nodes, len(col)])))
    rowptr, col, weight = arguments
    for out in outcomes("graclus_cluster", is_damaged, graclus_cluster, *arguments):
        assert are_offsets(rowptr, len(col))
        assert are_ids(col, len(rowptr) - 1)
        cluster, sources = listed(out), torch.repeat_interleave(rowptr.long().diff()).tolist()
        is_usable = [True] * len(col) if weight is None else (weight >= 0).tolist()
        edges = zip(sources, listed(col), is_usable, strict=True)
        pairs = {(a, b) for a, b, usable in edges if usable and a != b}
        matched = [(first, node) for node, first in enumerate(cluster) if first != node]
        taken = [node for pair in matched for node in pair]
        assert len(cluster) == len(rowptr) - 1
        assert all(a < b and {(a, b), (b, a)} & pairs for a, b in matched)
        assert len(set(taken)) == len(taken)
        # The end of a one-way edge may have had its turn first, and stayed alone.
        assert all(a in taken or b in taken for a, b in pairs if (b, a) in pairs)


@whole_and_damaged
@given(st.data(), sizes(20), st.sampled_from([2, 3, 1, 7, 19, 2**63 - 1]), st.booleans())
def test_metis(device, is_damaged, data, num_nodes, parts, recursive):
    pytest.importorskip("pymetis")
    from pyg_lib.partition import metis

    def some_weights(count):
        most = data.draw(st.sampled_from([None, 2, 100, 2**31]))
        return most and data.draw(indices([count], most, integer_dtypes(most), device))

    rowptr, col = graph(data.draw, num_nodes, num_nodes, device)
    arguments = [rowptr, col, some_weights(num_nodes), some_weights(len(col))]
    if is_damaged:
        damage(data.draw, arguments, data.draw(st.sampled_from([num_nodes, len(col)])))
    rowptr, col, *both_weights = arguments
    for out in outcomes("metis", is_damaged, metis, rowptr, col, parts, *both_weights, recursive):
        offsets, targets, nodes = listed(rowptr), listed(col), range(len(rowptr) - 1)
        assert all(targets[e] in nodes for n in nodes for e in edges_of(offsets, n, len(col)))
        assert len(listed(out)) == len(nodes)
        assert are_ids(out, parts)
