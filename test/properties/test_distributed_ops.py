"""The stages of distributed sampling, against the same in plain Python."""

from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import damage, integer_dtypes, outcomes, whole_and_damaged
from samples import Rules, entry, listed, problem
from strategies import indices, sizes

pytestmark = pytest.mark.slow

ops = torch.ops.pyg
NUM_NODES = 9
EDGE_TYPES = st.tuples(*map(st.sampled_from, ["uv", "ab", "uv"]))


def ids(draw, count, device, bound=NUM_NODES):
    return draw(indices([count], bound, integer_dtypes(bound), device))


@whole_and_damaged
@given(st.data())
def test_one_hop(device, is_damaged, data):
    p = problem(data.draw, device, hops=1, directed=True)
    if is_damaged:
        p.damage(data.draw)
    rowptr, col, seed, (k,), *rest = p.plain()
    function, arguments = ops.dist_neighbor_sample, (rowptr, col, seed, k, *rest)
    for nodes, edges, cumsum in outcomes("dist_neighbor_sample", is_damaged, function, *arguments):
        rules, (key,) = Rules(p), p.rowptr
        expected = list(rules.seeds["u"])
        assert (cumsum[0], cumsum[-1]) == (len(seed), len(seed) + len(edges))
        for node, (start, end) in zip(rules.seeds["u"], pairwise(cumsum), strict=True):
            picks = edges.tolist()[start - len(seed) : end - len(seed)]
            rules.check_picks(key, node, k, picks)
            expected += [(node[0], rules.col[key][edge]) for edge in picks]
        assert all(id_ >= 0 for _, id_ in expected)
        assert nodes.tolist() == [list(node) if p.disjoint else node[1] for node in expected]


@whole_and_damaged
@given(st.data(), st.lists(st.lists(sizes(3), max_size=4), min_size=1, max_size=3), st.booleans())
def test_merge(device, is_damaged, data, degrees, disjoint):
    places = [(part, order) for part, each in enumerate(degrees) for order in range(len(each))]
    places = data.draw(st.permutations(places))
    arguments = [
        [ids(data.draw, len(each) + sum(each), device) for each in degrees],
        [ids(data.draw, sum(each), device) for each in degrees],
        [list(accumulate(each, initial=len(each))) if each else [] for each in degrees],
        [part for part, _ in places],
        [order for _, order in places],
        ids(data.draw, len(places), device) if disjoint else None,
    ]
    if is_damaged:
        damage(data.draw, arguments, data.draw(sizes(12)))
    nodes, edges, cumsums, parts, orders, batch = arguments
    function, arguments = ops.merge_sampler_outputs, (*arguments[:5], len(degrees), -1, batch)
    for out in outcomes("merge_sampler_outputs", is_damaged, function, *arguments, disjoint):
        expected, counts = ([], [], []), []
        for seed, (part, order) in enumerate(zip(parts, orders, strict=True)):
            cumsum = entry(cumsums, part)
            start, end = entry(cumsum, order), entry(cumsum, order + 1)
            counts.append(end - start)
            for at in range(start, end):
                expected[0].append(entry(listed(nodes[part]), at))
                expected[1].append(entry(listed(edges[part]), at - cumsum[0]))
                expected[2].append(listed(batch)[seed] if disjoint else None)
        assert (listed(out[0]), listed(out[1]), out[3]) == (*expected[:2], counts)
        assert listed(out[2]) == expected[2] if disjoint else out[2] is None


def hops_to_relabel(draw, device, edge_types, hops, disjoint):
    """Seeds, found nodes, counts and subgraphs by type, as hops along `edge_types` leave them."""
    node_types = list(dict.fromkeys(end for key in edge_types for end in key[::2]))
    seeds = {key: ids(draw, draw(sizes(4)), device) for key in node_types}
    known = numbered_seeds(seeds, disjoint)
    found, counts = {key: [] for key in seeds}, {"__".join(key): [] for key in edge_types}
    expanded = dict.fromkeys(seeds, 0)
    for _ in range(hops):
        frontiers = {key: nodes[expanded[key] :] for key, nodes in known.items()}
        expanded = {key: len(nodes) for key, nodes in known.items()}
        for key in edge_types:
            degrees = [draw(sizes(2)) for _ in frontiers[key[0]]]
            counts["__".join(key)].append(degrees)
            for (subgraph, _), degree in zip(frontiers[key[0]], degrees, strict=True):
                new = [(subgraph, draw(sizes(NUM_NODES - 1))) for _ in range(degree)]
                found[key[2]] += new
                known[key[2]] += [node for node in dict.fromkeys(new) if node not in known[key[2]]]

    def column(number):
        values = {key: [node[number] for node in nodes] for key, nodes in found.items()}
        return {k: torch.tensor(v, dtype=torch.int32, device=device) for k, v in values.items()}

    return [seeds, column(1), counts, column(0) if disjoint else None]


def numbered_seeds(seeds, disjoint):
    subgraphs = iter(range(sum(map(len, seeds.values()))))
    return {
        key: [(next(subgraphs) if disjoint else 0, id_) for id_ in listed(seed)]
        for key, seed in seeds.items()
    }


def relabelled(edge_types, seeds, found, counts, batch):
    """The positions of each edge's expanded node, and of its neighbour."""
    known, waiting = numbered_seeds(seeds, batch is not None), {}
    for key, nodes in found.items():
        subgraphs = [0] * len(nodes) if batch is None else listed(batch[key])
        waiting[key] = list(zip(subgraphs, listed(nodes), strict=True))
    sources, targets = ({key: [] for key in counts} for _ in range(2))
    expanded = dict.fromkeys(seeds, 0)
    for hop in zip(*counts.values(), strict=True):
        firsts = dict(expanded)
        for (source, _, target), key, degrees in zip(edge_types, counts, hop, strict=True):
            expanded[source] = max(expanded[source], firsts[source] + len(degrees))
            for position, degree in enumerate(degrees, firsts[source]):
                assert degree >= 0
                for _ in range(degree):
                    if (node := waiting[target].pop(0)) not in known[target]:
                        known[target].append(node)
                    sources[key].append(position)
                    targets[key].append(known[target].index(node))
    assert not any(waiting.values())
    assert all(0 <= id_ < NUM_NODES for nodes in known.values() for _, id_ in nodes)
    for (source, _, _), positions in zip(edge_types, sources.values(), strict=True):
        assert all(position < len(known[source]) for position in positions)
    return sources, targets


@whole_and_damaged
@given(st.data(), st.booleans(), st.booleans())
def test_relabel(device, is_damaged, data, csc, disjoint):
    edge_types = [("u", "r", "u")]
    typed = hops_to_relabel(data.draw, device, edge_types, data.draw(sizes(3)), disjoint)
    typed[2] = {"u__r__u": [[count for hop in typed[2]["u__r__u"] for count in hop]]}
    if is_damaged:
        damage(data.draw, typed, NUM_NODES)
    seed, found, (counts,), batch = (each and next(iter(each.values())) for each in typed)
    arguments = seed, found, counts, NUM_NODES, batch, csc, disjoint
    for out in outcomes("relabel_neighborhood", is_damaged, ops.relabel_neighborhood, *arguments):
        expected = [part["u__r__u"] for part in relabelled(edge_types, *typed)]
        assert list(map(listed, out)) == (expected[::-1] if csc else expected)


@whole_and_damaged
@given(st.data(), st.lists(EDGE_TYPES, min_size=1, max_size=3, unique=True), st.booleans())
def test_hetero_relabel(device, is_damaged, data, edge_types, disjoint):
    typed = hops_to_relabel(data.draw, device, edge_types, data.draw(sizes(2, least=1)), disjoint)
    if is_damaged:
        damage(data.draw, typed, NUM_NODES)
    seeds, found, counts, batch = typed
    num_nodes = dict.fromkeys(seeds, NUM_NODES)
    arguments = list(seeds), edge_types, seeds, found, counts, num_nodes, batch, False, disjoint
    function = ops.hetero_relabel_neighborhood
    for out in outcomes("hetero_relabel_neighborhood", is_damaged, function, *arguments):
        lists = tuple({key: listed(values) for key, values in part.items()} for part in out)
        assert lists == relabelled(edge_types, *typed)
