"""Frequencies of random draws against their exact probabilities, under fixed seeds."""

import itertools
import math
from collections import Counter

import pytest
import torch

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib.sampler import edge_sample, hetero_neighbor_sample, neighbor_sample, random_walk

TRIALS = 12_000


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


def assert_distributed(outcomes, weights):
    """Pearson's test of the rows of `outcomes`. A fair sampler fails it once in 100,000 seeds."""
    counts = Counter(map(tuple, outcomes.tolist()))
    assert counts.keys() == weights.keys()
    scale = len(outcomes) / sum(weights.values())
    chi2 = sum((counts[key] - scale * w) ** 2 / (scale * w) for key, w in weights.items())
    assert torch.special.gammaincc(*torch.tensor([len(weights) - 1, chi2]) / 2) > 1e-5


def draws(device, degree, k, **options):
    """`TRIALS` rows of `k` edges, all of one node. The edges take no memory."""
    rowptr = torch.tensor([0, degree], device=device)
    zero = rowptr[:1]
    for name, value in options.items():
        options[name] = torch.tensor(value, device=device) if isinstance(value, list) else value
    out = neighbor_sample(rowptr, zero.expand(degree), zero.expand(TRIALS), [k], **options)
    return out[3].view(TRIALS, k)


def successive_draws(weights, k):
    """The probability of each set of `k` edges, drawn one by one without replacement."""
    chances = Counter()
    for order in itertools.permutations([edge for edge, w in enumerate(weights) if w], k):
        taken = [weights[edge] for edge in order]
        steps = [w / (sum(weights) - sum(taken[:i])) for i, w in enumerate(taken)]
        chances[tuple(sorted(order))] += math.prod(steps)
    return chances


@pytest.mark.parametrize(("degree", "k"), [(4, 2), (6, 5), (6, 2), (8, 3), (30, 1)])
def test_every_subset_is_equally_likely(device, degree, k):
    assert_distributed(draws(device, degree, k), successive_draws([1] * degree, k))


def test_draws_with_replacement_are_independent(device):
    pairs = itertools.product(range(3), repeat=2)
    assert_distributed(draws(device, 3, 2, replace=True), dict.fromkeys(pairs, 1))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("degree", [3 * 2**14, 3 * 2**30, 3 * 2**40])
def test_a_hub_is_sampled_evenly_without_being_read(device, degree, replace):
    edges = draws(device, degree, 2, replace=replace).flatten()
    thirds_and_last_bits = torch.stack([edges // (degree // 3), edges % 4], dim=1)
    cells = itertools.product(range(3), range(4))
    assert_distributed(thirds_and_last_bits, dict.fromkeys(cells, 1))


def test_weighted_draws_are_successive(device, monkeypatch):
    monkeypatch.setattr(draw, "BLOCK_SIZE", 2**14)  # Several blocks, as on a large graph.
    weights = [1.0, 4, 0, 2, 3]
    assert_distributed(draws(device, 5, 2, edge_weight=weights), successive_draws(weights, 2))


@pytest.mark.parametrize("scale", [1e-310, 1, 4e307])
@pytest.mark.parametrize("replace", [False, True])
def test_weights_of_any_magnitude(device, scale, replace):
    weight = torch.tensor([0, 1, 4, 0, 2, 0], dtype=torch.float64, device=device) * scale
    edges = draws(device, 6, 1, edge_weight=weight, replace=replace)
    assert_distributed(edges, {(1,): 1, (2,): 4, (4,): 2})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, successive_draws([1, 1, 1, 1], 2)),
        ({"edge_weight": [1.0, 2, 3, 4, 1e30]}, successive_draws([1, 2, 3, 4], 2)),
        (
            {"temporal_strategy": "last", "replace": True},
            dict.fromkeys(itertools.product([2, 3], repeat=2), 1),
        ),
    ],
)
def test_draws_among_the_edges_in_time(device, options, expected):
    times = {"edge_time": [1, 2, 5, 5, 6], "seed_time": [5] * TRIALS, "disjoint": True}
    assert_distributed(draws(device, 5, 2, **times, **options), expected)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 3), (4, 0.5), (1, 2)])
def test_walks_follow_node2vec(device, p, q):
    neighbors = [[2, 1], [3, 0, 2, 2], [4, 0, 1], [1, 3], []]

    def bias(previous, x):
        return 1 / p if x == previous else 1 if x in neighbors[previous] else 1 / q

    def chances(walk, steps):
        if steps == 0:
            return Counter({walk: 1})
        options = neighbors[walk[-1]] or [walk[-1]]
        weights = [bias(walk[-2], x) if len(walk) > 1 else 1 for x in options]
        total = Counter()
        for x, weight in zip(options, weights, strict=True):
            for path, chance in chances((*walk, x), steps - 1).items():
                total[path] += chance * weight / sum(weights)
        return total

    rowptr = torch.tensor([0, *itertools.accumulate(map(len, neighbors))], device=device)
    col = torch.tensor([x for row in neighbors for x in row], device=device)
    walks = random_walk(rowptr, col, col.new_zeros(TRIALS), 3, p, q)
    assert_distributed(walks, chances((0,), 3))


def test_a_biased_walk_searches_long_unsorted_rows(device):
    # Node 0 leads to 1 only by luck, and has the even nodes as neighbours. Node 1 has all.
    rows = [[1] * 600 + list(range(98, 0, -2)), list(range(100))]
    rowptr = torch.tensor([0, len(rows[0]), *[len(rows[0]) + 100] * 99], device=device)
    col = torch.tensor(rows[0] + rows[1], device=device)
    walks = random_walk(rowptr, col, col.new_zeros(TRIALS // 4), 2, 0.01, 2.0)
    ends = walks[walks[:, 1] == 1, 2]
    kinds = torch.where(ends == 0, 0, torch.where((ends % 2 == 0) | (ends == 1), 1, 2))
    assert_distributed(kinds[:, None], {(0,): 100, (1,): 50, (2,): 49 / 2})


@pytest.mark.parametrize("options", [{"count": 2}, {"factor": 0.3}])
def test_edge_sample_is_uniform(device, options):
    rowptr = torch.tensor([0, 5], device=device)
    edges = edge_sample(rowptr[:1].expand(TRIALS), rowptr, **options)
    assert_distributed(edges.view(TRIALS, 2), successive_draws([1] * 5, 2))


@pytest.mark.parametrize(("degree", "k"), [(200, 70), (12_000, 40)])
def test_large_subsets_are_distinct_and_even(device, degree, k):
    rowptr = torch.tensor([0, degree], device=device)
    edges = edge_sample(rowptr[:1].expand(1000), rowptr, k).view(-1, k)
    assert (edges.diff() > 0).all()
    assert_distributed(edges.view(-1, 1) * 20 // degree, {(part,): 1 for part in range(20)})


def test_hops_and_relations_draw_independently(device):
    rowptr, col = (
        torch.tensor([0, 2, 4, 6], device=device),
        torch.tensor([1, 1, 2, 2, 2, 2], device=device),
    )
    types = [("v", name, "v") for name in "ab"]
    graph = dict.fromkeys(types, rowptr), dict.fromkeys(types, col)
    seeds, fanouts = {"v": col.new_zeros(TRIALS)}, {edge_type: [1, 1] for edge_type in types}
    edges = hetero_neighbor_sample(*graph, seeds, fanouts, disjoint=True)[3]
    choices = torch.cat([edges[edge_type].view(2, TRIALS) % 2 for edge_type in types]).T
    assert_distributed(choices, dict.fromkeys(itertools.product(range(2), repeat=4), 1))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("degree", [128, 301])
def test_subgraphs_that_share_a_hub_each_draw_within_their_time(device, degree, replace):
    weights = [0.0] * degree
    weights[3], weights[64], weights[99], weights[100], weights[-1] = 1, 2, 3, 4, 5
    ends = [100, 101, degree]
    bounds = [end - 1 for end in ends] * (TRIALS // 3)
    options = {"edge_time": list(range(degree)), "seed_time": bounds, "disjoint": True}
    edges = draws(device, degree, 2, edge_weight=weights, replace=replace, **options)
    for i, end in enumerate(ends):
        chances = successive_draws(weights[:end], 2)
        if replace:
            chances = {(a, b): weights[a] * weights[b] for a in range(end) for b in range(end)}
        assert_distributed(edges[i::3], {pair: p for pair, p in chances.items() if p})
