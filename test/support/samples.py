"""Arguments for the samplers, and what a right sample is, in plain Python.

Like the samplers, the checks read only the values that a sample needs, and fail on a bad one.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import torch
from hypothesis import strategies as st
from outcomes import damage, integer_dtypes, is_vector
from strategies import floats, generators, indices, laid_out, pointers, sizes

LATEST_TIME = 5


def listed(index):
    assert is_vector(index)
    return index.tolist()


def listed_times(times):
    assert times.dim() == 1
    return times.tolist()


def entry(values, position):
    assert 0 <= position < len(values)
    return values[position]


def edges_of(rowptr, node, num_edges):
    start, end = entry(rowptr, node), entry(rowptr, node + 1)
    assert 0 <= start <= end <= num_edges
    return range(start, end)


def node_ids(draw, num_nodes, device, most=5):
    # The most is more than a block of the CPU kernels.
    count = draw(sizes(most) | st.sampled_from([1, 2, 70])) if num_nodes else 0
    return draw(indices([count], num_nodes, integer_dtypes(num_nodes), device))


def graph(draw, sources, targets, device):
    """`rowptr` and `col`, with loops and repeated edges."""
    edges = draw(sizes(30)) if sources and targets else 0
    rowptr = draw(pointers(edges, sources, integer_dtypes(edges), device))
    return rowptr, draw(indices([edges], targets, integer_dtypes(targets), device))


def weights(draw, count, device, least=0):
    values = torch.randint(least, 3, [count], generator=draw(generators))
    return draw(laid_out(values.to(draw(floats)), device))


@dataclass
class Problem:
    """The arguments of `hetero_neighbor_sample`, in its order."""

    rowptr: dict = field(default_factory=dict)
    col: dict = field(default_factory=dict)
    seed: dict = field(default_factory=dict)
    fanouts: dict = field(default_factory=dict)
    node_time: dict = field(default_factory=dict)
    edge_time: dict = field(default_factory=dict)
    seed_time: dict = field(default_factory=dict)
    weight: dict = field(default_factory=dict)
    csc: bool = False
    replace: bool = False
    directed: bool = True
    disjoint: bool = False
    strategy: str = "uniform"

    def plain(self):
        """The arguments of `neighbor_sample`, if there is one type of each kind."""
        values = vars(self).values()
        return [next(iter(v.values()), None) if isinstance(v, dict) else v for v in values]

    def ends(self, edge_type):
        """The type that is expanded, and the one that is found."""
        return edge_type[::-2] if self.csc else edge_type[::2]

    def damage(self, draw):
        tensors = [v for v in vars(self).values() if isinstance(v, dict) and v is not self.fanouts]
        damage(draw, tensors, draw(sizes(30)))


def problem(draw, device, is_typed=False, hops=None, **options):
    flags = {name: draw(st.booleans()) for name in ("csc", "replace", "directed", "disjoint")}
    p = Problem(**flags | options)
    num_nodes = {key: draw(sizes(9)) for key in ("uvw" if is_typed else "u")}
    types = st.sampled_from(list(num_nodes))
    timing = draw(st.sampled_from([None, "nodes", "edges"])) if p.disjoint else None
    p.strategy = draw(st.sampled_from(["uniform", "last"])) if timing else "uniform"
    hops = draw(sizes(3)) if hops is None else hops
    fanouts = st.sampled_from([2, 1, 3, -1, 0, -(2**63), *([] if p.replace else [2**63 - 1])])

    def times(count, is_sorted=False):
        whole = draw(indices([count], LATEST_TIME, integer_dtypes(LATEST_TIME), device, is_sorted))
        return whole.to(draw(floats)) / 2 if draw(st.booleans()) else whole

    for key in draw(st.lists(types, min_size=1, unique=True)):
        p.seed[key] = node_ids(draw, num_nodes[key], device)
        if timing:
            p.seed_time[key] = times(len(p.seed[key]))
    for number in range(draw(sizes(3, least=1)) if is_typed else 1):
        key = draw(types), f"r{number}", draw(types)
        source, target = p.ends(key)
        p.rowptr[key], p.col[key] = graph(draw, num_nodes[source], num_nodes[target], device)
        p.fanouts[key] = [draw(fanouts) for _ in range(hops)]
        if draw(st.booleans()):
            p.weight[key] = weights(draw, len(p.col[key]), device)
        if timing == "edges" and (number == 0 or draw(st.booleans())):
            p.edge_time[key] = times(len(p.col[key]), is_sorted=True)
        if timing == "nodes" and (number == 0 or draw(st.booleans())):
            p.node_time[target] = times(num_nodes[target], is_sorted=True)
    for key, col in p.col.items():
        if p.ends(key)[1] in p.node_time:  # Times increase with the ids, so each row is sorted.
            for start, end in pairwise(p.rowptr[key].tolist()):
                col[start:end] = col[start:end].sort().values
    if p.seed.keys() <= p.node_time.keys() and draw(st.booleans()):
        p.seed_time.clear()
    return p


class Rules:
    """What a problem allows. A sampled node is a pair of its subgraph and its id."""

    def __init__(self, p):
        self.p = p
        self.rowptr, self.col = (
            {key: listed(values) for key, values in each.items()} for each in (p.rowptr, p.col)
        )
        self.edge_time = {key: listed_times(times) for key, times in p.edge_time.items()}
        for key, values in [*p.edge_time.items(), *p.weight.items()]:
            assert values.shape == p.col[key].shape
        self.seeds, self.bounds, first = defaultdict(list), [], 0
        for key, seed in p.seed.items():
            ids = listed(seed)
            assert min(ids, default=0) >= 0
            self.seeds[key] = [(first + i if p.disjoint else 0, id_) for i, id_ in enumerate(ids)]
            first += len(ids)
            if p.seed_time:
                self.bounds += listed_times(p.seed_time[key])
                assert len(self.bounds) == first
            elif p.node_time:
                self.bounds += [entry(listed_times(p.node_time[key]), id_) for id_ in ids]

    def target(self, key, subgraph, edge):
        found, id_ = self.p.ends(key)[1], self.col[key][edge]
        counts = [len(v) - 1 for other, v in self.rowptr.items() if self.p.ends(other)[0] == found]
        assert 0 <= id_ < max(counts, default=2**63)
        return subgraph, id_

    def in_time(self, key, subgraph, id_):
        """A node's edges that its subgraph may see, and whether times decide that."""
        edges = edges_of(self.rowptr[key], id_, len(self.col[key]))
        if key in self.edge_time:
            times = [self.edge_time[key][edge] for edge in edges]
        elif (node_time := self.p.node_time.get(self.p.ends(key)[1])) is not None:
            times = [entry(listed_times(node_time), self.col[key][edge]) for edge in edges]
        else:
            return edges, False
        assert times == sorted(times)
        return edges[: sum(time <= self.bounds[subgraph] for time in times)], True

    def with_weight(self, key, edges):
        if key not in self.p.weight:
            return list(edges)
        weight = self.p.weight[key].tolist()
        assert all(weight[edge] >= 0 for edge in edges)
        return [edge for edge in edges if weight[edge] > 0]

    def check_picks(self, key, node, k, picks, is_on_budget=False):
        """The edges that one node got at fan-out `k`."""
        if k == 0:
            assert picks == []
            return
        edges, is_timed = self.in_time(key, *node)
        if k < 0:
            assert picks == self.with_weight(key, edges)
            return
        if is_on_budget:  # The fan-out bounds only the sum over many nodes.
            assert picks == sorted(set(picks))
            assert set(picks) <= set(self.with_weight(key, edges))
            return
        if is_timed and self.p.strategy == "last":
            edges = edges[-k:]
        edges = self.with_weight(key, edges)
        assert set(picks) <= set(edges)
        if self.p.replace:
            assert len(picks) == (k if edges else 0)
        else:
            assert picks == sorted(set(picks))
            assert len(picks) == min(k, len(edges))

    def check_sample(self, row, col, node_id, edge_id, nodes_per_hop, edges_per_hop, **options):
        nodes = {
            key: [tuple(node) if self.p.disjoint else (0, node) for node in ids.tolist()]
            for key, ids in node_id.items()
        }
        sources, targets = (col, row) if self.p.csc else (row, col)
        edges = {
            key: list(
                zip(*(listed(part[key]) for part in (sources, targets, edge_id)), strict=True)
            )
            for key in self.rowptr
        }
        for key, counts in nodes_per_hop.items():
            seeds = self.seeds[key]
            assert (nodes[key][: counts[0]], sum(counts)) == (seeds, len(nodes[key]))
            assert len(set(nodes[key])) == len(set(seeds)) + sum(counts[1:])
        if self.p.directed:
            self._check_hops(nodes, edges, nodes_per_hop, edges_per_hop, **options)
        else:
            self._check_induced(nodes, edges)

    def _check_hops(self, nodes, edges, nodes_per_hop, edges_per_hop, **options):
        starts = {key: [0, *accumulate(counts)] for key, counts in nodes_per_hop.items()}
        known = {key: list(self.seeds[key]) for key in nodes}
        for hop in range(max(map(len, self.p.fanouts.values()))):
            for key, counts in edges_per_hop.items():
                source, target = self.p.ends(key)
                picks = {position: [] for position in range(*starts[source][hop : hop + 2])}
                for start, end, edge in edges[key][sum(counts[:hop]) :][: counts[hop]]:
                    picks[start].append(edge)
                    if (node := self.target(key, nodes[source][start][0], edge)) not in known[
                        target
                    ]:
                        known[target].append(node)
                    assert end == known[target].index(node)
                for position, own in picks.items():
                    k = self.p.fanouts[key][hop]
                    self.check_picks(key, nodes[source][position], k, own, **options)
            assert all(len(known[key]) == starts[key][hop + 2] for key in nodes)
        assert known == nodes
        assert all(sum(counts) == len(edges[key]) for key, counts in edges_per_hop.items())

    def _check_induced(self, nodes, edges):
        for key, found in edges.items():
            sources, targets = (nodes[end] for end in self.p.ends(key))
            expected = [
                (position, targets.index(target), edge)
                for position, node in enumerate(sources)
                for edge in self.in_time(key, *node)[0]
                if (target := self.target(key, node[0], edge)) in targets
                and self.with_weight(key, [edge])
            ]
            assert sorted(found) == sorted(expected)
