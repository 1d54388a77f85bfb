"""Each sampler gives a valid sample, or refuses a damaged argument by name."""

import math
from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import damage, integer_dtypes, is_vector, outcomes, whole_and_damaged
from samples import Rules, edges_of, graph, listed, node_ids, problem
from strategies import are_ids, laid_out, sizes

from pyg_lib import sampler

pytestmark = pytest.mark.slow

PLAIN = "u", "r0", "u"


def typed(row, col, node_id, edge_id, nodes_per_hop, edges_per_hop):
    """The results of a plain graph, by type."""
    results = row, col, node_id, edge_id, nodes_per_hop, edges_per_hop
    keys = PLAIN, PLAIN, "u", PLAIN, "u", PLAIN
    return [{key: result} for key, result in zip(keys, results, strict=True)]


def graph_and_nodes(draw, device, is_damaged):
    num_nodes = draw(sizes(9))
    arguments = [*graph(draw, num_nodes, num_nodes, device), node_ids(draw, num_nodes, device)]
    if is_damaged:
        damage(draw, arguments, draw(st.sampled_from([num_nodes, len(arguments[1])])))
    return arguments


@whole_and_damaged
@given(st.data())
def test_neighbor_sample(device, is_damaged, data):
    p = problem(data.draw, device)
    if is_damaged:
        p.damage(data.draw)
    for sample in outcomes("neighbor_sample", is_damaged, sampler.neighbor_sample, *p.plain()):
        Rules(p).check_sample(*typed(*sample))


@whole_and_damaged
@given(st.data())
def test_hetero_neighbor_sample(device, is_damaged, data):
    p = problem(data.draw, device, is_typed=True)
    ends = {end for edge_type in p.rowptr for end in edge_type[::2]}
    if not ends <= p.seed.keys():  # Seeds of any other type would then count as misspelt.
        p.seed = {key: ids for key, ids in p.seed.items() if key in ends}
    if is_damaged:
        p.damage(data.draw)
    function, arguments = sampler.hetero_neighbor_sample, vars(p).values()
    for sample in outcomes("hetero_neighbor_sample", is_damaged, function, *arguments):
        Rules(p).check_sample(*sample)


@whole_and_damaged
@given(st.data())
def test_the_sampler_class(device, is_damaged, data):
    p = problem(data.draw, device, csc=False, replace=False, directed=True)
    if is_damaged:
        p.damage(data.draw)
    rowptr, col, seed, fanouts, node_time, edge_time, seed_time, weight, *_ = p.plain()
    sample = torch.classes.pyg.NeighborSampler(rowptr, col, weight, node_time, edge_time).sample
    arguments = fanouts, seed, seed_time, p.disjoint, p.strategy, True
    for out in outcomes("neighbor_sample", is_damaged, sample, *arguments):
        row, col, ids, edge_id, batch, *counts = out
        nodes = torch.stack([batch, ids], 1) if p.disjoint else ids
        Rules(p).check_sample(*typed(row, col, nodes, edge_id, *counts))


@whole_and_damaged
@given(st.data())
def test_the_hetero_sampler_class(device, is_damaged, data):
    p = problem(data.draw, device, is_typed=True, csc=False, replace=False, directed=True)
    if is_damaged:
        p.damage(data.draw)

    def by_key(values):
        return {"__".join(edge_type): value for edge_type, value in values.items()}

    sample = torch.classes.pyg.HeteroNeighborSampler(
        list("uvw"), list(p.rowptr), by_key(p.rowptr), by_key(p.col), by_key(p.weight),
        p.node_time, by_key(p.edge_time),
    ).sample  # fmt: skip
    arguments = by_key(p.fanouts), p.seed, p.seed_time, p.disjoint, p.strategy, True
    for out in outcomes("HeteroNeighborSampler", is_damaged, sample, *arguments):
        row, col, edge_id, counts = (
            {key: out[i]["__".join(key)] for key in p.rowptr} for i in (0, 1, 3, 6)
        )
        nodes = {
            key: torch.stack([out[4][key], ids], 1) if p.disjoint else ids
            for key, ids in out[2].items()
        }
        counts = {key: per_hop[1:] for key, per_hop in counts.items()}
        Rules(p).check_sample(row, col, nodes, edge_id, out[5], counts, is_on_budget=True)


@whole_and_damaged
@given(st.data())
def test_subgraph(device, is_damaged, data):
    num_nodes = data.draw(sizes(9))
    order = data.draw(st.permutations(range(num_nodes)))[: data.draw(sizes(9))]
    nodes = torch.tensor(order, dtype=data.draw(integer_dtypes(num_nodes)))
    arguments = [
        *graph(data.draw, num_nodes, num_nodes, device),
        data.draw(laid_out(nodes, device)),
    ]
    if is_damaged:
        damage(data.draw, arguments, num_nodes)
    for out in outcomes("subgraph", is_damaged, sampler.subgraph, *arguments):
        rowptr, col, nodes = map(listed, arguments)
        rows = [edges_of(rowptr, node, len(col)) for node in nodes]
        assert len(set(nodes)) == len(nodes)
        assert all(0 <= col[edge] < len(rowptr) - 1 for row in rows for edge in row)
        rows = [[edge for edge in row if col[edge] in nodes] for row in rows]
        edges = [edge for row in rows for edge in row]
        expected = [0, *accumulate(map(len, rows))], [nodes.index(col[e]) for e in edges], edges
        assert tuple(map(listed, out)) == expected


@whole_and_damaged
@given(st.data(), sizes(5), *[st.sampled_from([1, 0.5, 4, 5e-324, 1e308])] * 2)
def test_random_walk(device, is_damaged, data, length, p, q):
    arguments = graph_and_nodes(data.draw, device, is_damaged)
    for walks in outcomes("random_walk", is_damaged, sampler.random_walk, *arguments, length, p, q):
        rowptr, col, seed = map(listed, arguments)
        assert walks.shape == (len(seed), length + 1)
        assert walks[:, 0].tolist() == seed
        assert are_ids(walks, len(rowptr) - 1)
        for node, following in (step for walk in walks.tolist() for step in pairwise(walk)):
            assert following in ([col[edge] for edge in edges_of(rowptr, node, len(col))] or [node])


@pytest.mark.parametrize("length", [-1, 2**62, 2**63 - 1])
@pytest.mark.parametrize("seeds", [0, 3])
def test_walks_of_impossible_length(device, seeds, length):
    rowptr = torch.tensor([0, 1], device=device)
    arguments = rowptr, rowptr[:1], rowptr[:1].expand(seeds), length
    assert outcomes("random_walk", True, sampler.random_walk, *arguments) == []


@whole_and_damaged
@given(st.data(), st.sampled_from([0, 2, 1, -1, 2**63 - 1]), st.sampled_from([0.5, 0, 1, 1e308]))
def test_edge_sample(device, is_damaged, data, count, factor):
    rowptr, _, start = graph_and_nodes(data.draw, device, False)
    arguments = [start, rowptr]
    if is_damaged:
        damage(data.draw, arguments, len(rowptr))
        if is_vector(arguments[1]) and arguments[1][-1:].sum() > 2**20:
            count = 2  # Nothing contradicts the last offset, so those edges all exist.
    for out in outcomes("edge_sample", is_damaged, sampler.edge_sample, *arguments, count, factor):
        (start, rowptr), picks = map(listed, arguments), listed(out)
        for node in start:
            edges = edges_of(rowptr, node, rowptr[-1])
            quota = min(count, len(edges)) if count > 0 else math.ceil(min(factor, 1) * len(edges))
            own, picks = picks[:quota], picks[quota:]
            assert len(set(own)) == quota
            assert all(edge in edges for edge in own)
        assert picks == []
