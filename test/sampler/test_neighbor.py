"""The exact results of `neighbor_sample`."""

import math

import pytest
import torch
from graphs import COL, ROWPTR, as_lists

from pyg_lib.sampler import neighbor_sample

REALS = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32,
    torch.int64, torch.uint64, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float64,
]  # fmt: skip
EDGE_TIME = [1, 4, 2, 3, 9]
TWO_HOPS = ([0, 1, 1, 2, 2], [2, 2, 0, 1, 3], [1, 0, 2, 3], [2, 0, 1, 3, 4], [2, 1, 1], [3, 2])


@pytest.fixture
def sample(device, tensors):
    """`neighbor_sample` from lists to lists."""

    def call(seed, fanouts, rowptr=ROWPTR, col=COL, **options):
        *graph, options = tensors(rowptr, col, seed, options)
        out = neighbor_sample(*graph, fanouts, **options)
        assert type(out) is tuple
        assert all(part.device == device for part in out if torch.is_tensor(part))
        return as_lists(out)

    return call


@pytest.mark.parametrize("fanouts", [[-1, -1], [2, 2], [10**15, 3]])
def test_whole_neighbourhoods_come_in_stored_order(sample, fanouts):
    assert sample([1, 0], fanouts) == TWO_HOPS


def test_negative_fanout_ignores_replace(sample):
    assert sample([1, 0], [-1, -1], replace=True, edge_weight=[0.5, 1, 2, 1, 1]) == TWO_HOPS


def test_csc_swaps_row_and_col(sample):
    assert sample([1, 0], [-1, -1], csc=True) == (TWO_HOPS[1], TWO_HOPS[0], *TWO_HOPS[2:])


def test_without_edge_ids(sample):
    assert sample([1, 0], [-1, -1], return_edge_id=False) == (*TWO_HOPS[:3], None, *TWO_HOPS[4:])


def test_disjoint(sample):
    nodes = [[0, 1], [1, 0], [0, 2], [1, 2], [1, 1]]
    assert sample([1, 0], [-1], disjoint=True) == (
        [0, 1, 1],
        [2, 3, 4],
        nodes,
        [2, 0, 1],
        [2, 3],
        [3],
    )


def test_repeated_seeds_are_kept_and_edges_point_at_the_first(sample):
    out = sample([0, 0], [-1, -1], rowptr=[0, 1, 2], col=[1, 0])
    assert out == ([0, 1, 2], [2, 2, 0], [0, 0, 1], [0, 0, 1], [2, 1, 0], [2, 1])


def test_replace_draws_exactly_the_fanout_except_at_degree_zero(sample):
    assert sample([3, 1], [3], replace=True) == ([1] * 3, [2] * 3, [3, 1, 2], [2] * 3, [2, 1], [3])


def test_nothing_to_sample(sample):
    assert sample([], [2, 2]) == ([], [], [], [], [0, 0, 0], [0, 0])
    assert sample([], [2], rowptr=[0], col=[], directed=False) == ([], [], [], [], [0, 0], [0])
    assert sample([1], []) == ([], [], [1], [], [1], [])
    assert sample([1], [0, 2]) == ([], [], [1], [], [1, 0, 0], [0, 0])
    for options in {}, {"edge_weight": [1.0] * 5}, {"edge_time": EDGE_TIME, "seed_time": [0]}:
        out = sample([3], [2], disjoint=True, **options)
        assert out == ([], [], [[0, 3]], [], [1, 0], [0])


def test_an_empty_disjoint_sample_has_two_columns():
    rowptr, col = torch.tensor(ROWPTR), torch.tensor(COL)
    assert neighbor_sample(rowptr, col, col[:0], [1], disjoint=True)[2].shape == (0, 2)


def test_edge_time_bound_holds_at_every_hop(sample):
    out = sample([0], [-1, -1], disjoint=True, edge_time=EDGE_TIME, seed_time=[3])
    assert out == ([0, 1], [1, 0], [[0, 0], [0, 2]], [0, 3], [1, 1, 0], [1, 1])


def test_last_takes_the_latest_edges(sample):
    options = {"disjoint": True, "edge_time": EDGE_TIME, "temporal_strategy": "last"}
    assert sample([0], [1], seed_time=[5], **options) == (
        [0],
        [1],
        [[0, 0], [0, 1]],
        [1],
        [1, 1],
        [1],
    )
    assert sample([0], [1], seed_time=[3], **options)[3] == [0]
    assert sample([0], [-1], seed_time=[5], **options)[3] == [0, 1]


def test_node_time_bounds_a_seed_unless_seed_time_does(sample):
    options = {"disjoint": True, "node_time": [5, 7, 3, 9]}
    assert sample([0], [-1], **options)[2] == [[0, 0], [0, 2]]
    assert sample([0, 0], [-1], seed_time=[2, 7], **options)[2] == [[0, 0], [1, 0], [1, 2], [1, 1]]


def test_zero_weights_are_never_drawn(sample):
    graph = {"rowptr": [0, 3, 3, 3, 3], "col": [1, 2, 3]}
    assert sample([0], [2], edge_weight=[1.0, 0, 0], **graph)[3] == [0]
    assert sample([0], [5], edge_weight=[1.0, 0, 2], **graph)[3] == [0, 2]
    assert sample([0], [2], edge_weight=[0.0, 0, 0], **graph)[3] == []
    assert sample([0], [50], edge_weight=[0.0, 1, 0], replace=True, **graph)[3] == [1] * 50


@pytest.mark.parametrize("k", [-1, 1, 5])
@pytest.mark.parametrize("mode", ["plain", "replace", "disjoint", "undirected", "timed"])
def test_no_mode_returns_an_edge_of_weight_zero(sample, mode, k):
    options = {
        "replace": {"replace": True},
        "disjoint": {"disjoint": True},
        "undirected": {"directed": False},
        "timed": {"disjoint": True, "edge_time": EDGE_TIME, "seed_time": [9, 9, 9]},
    }.get(mode, {})
    out = sample([0, 1, 2], [k, k], edge_weight=[False, True, False, False, True], **options)
    assert set(out[3]) == {1, 4}


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_times_and_weights_of_any_real_dtype(sample, device, dtype):
    values = torch.tensor([0, 1, 1, 0, 1], device=device).to(dtype)
    for k in -1, 2:
        assert sample([0, 2], [k], edge_weight=values)[3] == [1, 4]
        assert sample([0, 2], [k], edge_time=values, seed_time=values[:2], disjoint=True)[3] == [
            0,
            3,
            4,
        ]
        assert sample([0, 1], [k], col=[0, 1, 2, 0, 3], node_time=values, disjoint=True)[3] == [
            0,
            2,
        ]


EXTREME_TIMES = {
    torch.int64: [-(2**63), 1 - 2**63, -(2**53) - 1, -1, 0, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1],
    torch.uint64: [0, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1],
    torch.uint8: [0, 1, 200],
    torch.float32: [-math.inf, -(2.0**63), -0.5, 0.0, -0.0, 0.1, 2.0**24, 2.0**63, math.inf],
    torch.float64: [-1e300, -(2.0**53), 5e-324, 0.1, 2.0**53, 2.0**53 + 2, 2.0**63, 2.0**64],
}


@pytest.mark.parametrize("bound_dtype", EXTREME_TIMES, ids=str)
@pytest.mark.parametrize("dtype", EXTREME_TIMES, ids=str)
def test_times_are_compared_exactly(sample, device, dtype, bound_dtype):
    time, bounds = (
        torch.tensor(EXTREME_TIMES[d], dtype=d, device=device) for d in (dtype, bound_dtype)
    )
    graph = {"rowptr": [0, len(time)], "col": [0] * len(time), "disjoint": True}
    out = sample([0] * len(bounds), [-1], edge_time=time, seed_time=bounds, **graph)
    # Python compares its integers and floats exactly.
    times = list(enumerate(time.tolist()))
    assert out[3] == [edge for bound in bounds.tolist() for edge, t in times if t <= bound]


def test_undirected_adds_the_edges_that_no_hop_followed(sample):
    out = sample([0], [-1], directed=False)
    assert out == ([0, 0, 1, 2], [1, 2, 0, 1], [0, 2, 1], [0, 1, 3, 2], [1, 2], [4])


def test_undirected_edges_of_a_hop_stay_within_its_nodes(sample):
    # The first hop passes over the light edge 0→2, and the second finds node 2 through node 1.
    out = sample([0], [1, 1], directed=False, edge_weight=[1e-30, 1, 1, 1, 1])
    assert out == ([0, 0, 1, 2], [1, 2, 2, 0], [0, 1, 2], [1, 0, 2, 3], [1, 1, 1], [1, 3])


def test_undirected_keeps_to_each_subgraph_and_its_time(sample):
    out = sample([0, 0], [-1], directed=False, disjoint=True, edge_time=EDGE_TIME, seed_time=[2, 3])
    assert out == ([0, 1, 3], [2, 3, 1], [[0, 0], [1, 0], [0, 2], [1, 2]], [0, 0, 3], [2, 2], [3])


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        ([torch.int32] * 3, torch.int32),
        ([torch.uint8] * 3, torch.uint8),
        ([torch.int32, torch.int32, torch.int64], torch.int64),
        ([torch.int64, torch.int32, torch.int16], torch.int64),
    ],
)
def test_any_integer_dtypes_and_strides(device, dtypes, expected):
    strided = [
        torch.tensor(values, dtype=dtype, device=device).repeat_interleave(2)[1::2]
        for values, dtype in zip([ROWPTR, COL, [1, 0]], dtypes, strict=True)
    ]
    out = neighbor_sample(*strided, [2, 2])
    assert as_lists(out) == TWO_HOPS
    assert {part.dtype for part in out[:4]} == {expected}


def test_times_keep_their_width_on_an_int32_graph(device):
    graph = [torch.tensor(part, dtype=torch.int32, device=device) for part in (ROWPTR, COL, [0])]
    time = torch.tensor(EDGE_TIME, device=device)
    bound = torch.tensor([2**60 + 3], device=device)
    for edge_time, expected in (time + 2**60, [0]), (time.int(), [0, 1]):
        out = neighbor_sample(*graph, [-1], edge_time=edge_time, seed_time=bound, disjoint=True)
        assert out[3].tolist() == expected


def test_seeds_may_stay_on_the_cpu(sample):
    assert sample(torch.tensor([1, 0]), [-1, -1]) == TWO_HOPS


def test_inference_mode(sample):
    with torch.inference_mode():
        assert sample([1, 0], [2, 2], edge_weight=[1.0] * 5) == TWO_HOPS


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e5m2])
def test_weights_may_be_strided_narrow_parameters(sample, device, dtype):
    weight = torch.tensor([0, 1, 1, 0, 1, 0, 1, 0, 0, 1], device=device).to(dtype)[::2]
    assert sample([0, 2], [2], edge_weight=torch.nn.Parameter(weight))[3] == [1, 3]


def test_a_light_edge_is_drawn_once_the_heavy_ones_are_gone(sample, device):
    weight = torch.tensor([1e308, 5e-324, 0, 1e308], dtype=torch.float64, device=device)
    assert sample([0], [3], rowptr=[0, 4], col=[0] * 4, edge_weight=weight)[3] == [0, 1, 3]


def test_the_times_of_a_hub_are_read_once_for_all_subgraphs(device):
    # Once for each would be 10**11 reads.
    rowptr, time = torch.tensor([0, 10**6], device=device), torch.arange(10**6, device=device)
    zero, bounds = rowptr[:1], time[: 10**5]
    options = {"seed_time": bounds, "disjoint": True, "temporal_strategy": "last"}
    out = neighbor_sample(
        rowptr, zero.expand(10**6), zero.expand(10**5), [1], None, time, **options
    )
    assert torch.equal(out[3], bounds)


def test_the_default_device_does_not_matter():
    graph = torch.tensor(ROWPTR), torch.tensor(COL), torch.tensor([1, 0])
    with torch.device("meta"):
        assert as_lists(neighbor_sample(*graph, [-1, -1])) == TWO_HOPS


@pytest.mark.slow
def test_script_and_compile():
    graph = torch.tensor(ROWPTR), torch.tensor(COL), torch.tensor([1, 0])
    for function in (
        torch.jit.script(neighbor_sample),
        torch.compile(neighbor_sample, backend="eager"),
    ):
        assert as_lists(function(*graph, [2, 2])) == TWO_HOPS


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("replace", [False, True])
def test_random_sample_obeys_the_rules(sample, timed, weighted, replace):
    torch.manual_seed(0)
    degree = (torch.rand(60) ** 3 * 40).long()
    rowptr = [0, *degree.cumsum(0).tolist()]
    graph = {"rowptr": rowptr, "col": torch.randint(60, (rowptr[-1],)).tolist()}
    time = [t for count in degree for t in sorted(torch.randint(20, (count,)).tolist())]
    seeds, bounds, fanouts = torch.randint(60, (12,)).tolist(), list(range(8, 20)), [4, 3, 2]
    options = {"edge_time": time, "seed_time": bounds, "disjoint": True} if timed else {}
    if weighted:
        options["edge_weight"] = (torch.rand(rowptr[-1]) + 0.1).tolist()

    out = sample(seeds, fanouts, replace=replace, **graph, **options)
    row, col, nodes, edges, nodes_per_hop, edges_per_hop = out

    nodes = [tuple(node) if timed else (0, node) for node in nodes]
    known = [(i if timed else 0, seed) for i, seed in enumerate(seeds)]
    first = done = 0
    for hop, k in enumerate(fanouts):
        frontier, first = range(first, len(known)), len(known)
        for source in frontier:
            subgraph, node = known[source]
            eligible = range(rowptr[node], rowptr[node + 1])
            eligible = [edge for edge in eligible if not timed or time[edge] <= bounds[subgraph]]
            count = k if replace and eligible else min(k, len(eligible))
            assert replace or len(set(edges[done : done + count])) == count
            for at in range(done, done + count):
                target = (subgraph, graph["col"][edges[at]])
                known += [] if target in known else [target]
                assert edges[at] in eligible
                assert (row[at], col[at]) == (source, known.index(target))
            done += count
        assert (len(known), done) == (sum(nodes_per_hop[: hop + 2]), sum(edges_per_hop[: hop + 1]))
    assert nodes == known
    assert len(edges) == done > 50


TIMED = {"disjoint": True, "edge_time": EDGE_TIME, "seed_time": [5]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [4]}, r"'seed' must hold node ids in \[0, 4\), but it holds 4"),
        ({"seed": [0, -1]}, "'seed' .* holds -1"),
        ({"seed": [[0]]}, r"'seed' must have shape \[length\], but it has shape \[1, 1\]"),
        ({"seed": [0.0]}, "'seed' must hold integers, but it is torch.float32"),
        ({"col": [2, 7, 2, 0, 3]}, "'col' .* holds 7"),
        ({"col": [2, -3, 2, 0, 3]}, "'col' .* holds -3"),
        ({"rowptr": []}, "'rowptr' .* is empty"),
        (
            {"rowptr": [0, 6, 6, 6, 6]},
            r"'rowptr' .* \(5\), but it gives node 0 the edges from 0 to 6",
        ),
        ({"rowptr": [2, 1, 3, 5, 5]}, "'rowptr' .* from 2 to 1"),
        ({"rowptr": [-1, 2, 3, 5, 5]}, "'rowptr' .* from -1 to 2"),
        ({"temporal_strategy": "first"}, "'temporal_strategy' .* it is 'first'"),
        ({"node_time": [0] * 4}, "'node_time' needs disjoint subgraphs"),
        ({"node_time": [0] * 2, "disjoint": True}, "'node_time' must cover node 2"),
        ({**TIMED, "node_time": [0] * 4}, "only one of 'node_time' and 'edge_time'"),
        ({**TIMED, "seed_time": None}, "Seed time .* 'seed_time' is missing"),
        ({**TIMED, "seed_time": [1, 2]}, r"'seed_time' must be as long as 'seed' \(1\)"),
        ({**TIMED, "edge_time": [1]}, r"'edge_time' must be as long as 'col' \(5\)"),
        ({**TIMED, "edge_time": [1j] * 5}, "'edge_time' must hold real numbers"),
        ({**TIMED, "edge_time": [torch.nan] * 5}, "'edge_time' must not be NaN, .* of node 0"),
        ({**TIMED, "edge_time": [1, torch.nan, 1, 1, 1]}, "'edge_time' must not be NaN"),
        ({**TIMED, "seed_time": [torch.nan]}, "'seed_time' must not be NaN, .* the seed 0"),
        ({"node_time": [torch.nan, 0, 0, 0], "disjoint": True}, "'node_time' must not be NaN"),
        ({"node_time": [0, torch.nan, 0, 0], "disjoint": True}, "'node_time' must not be NaN"),
        ({**TIMED, "edge_time": [0.5, 0.25, 0, 0, 0]}, "'edge_time' .* 0.5 before 0.25"),
        ({"seed_time": [5], "disjoint": True}, "'seed_time' needs 'node_time' or 'edge_time'"),
        ({"temporal_strategy": "last"}, "'temporal_strategy' 'last' needs 'node_time' or"),
        (
            {**TIMED, "rowptr": [0, 3, 3, 5, 5], "edge_time": [1, 9, 2, 0, 0]},
            "'edge_time' .* node 0 has a non-sorted temporal neighborhood: 9 before 2",
        ),
        ({"seed": [0] * 4, "fanouts": [2**62], "replace": True}, "'col' would yield a sample of"),
        ({"edge_weight": [1j] * 5}, "'edge_weight' must hold real numbers"),
        ({"edge_weight": [1, -2, 1, 1, 1], "fanouts": [-1]}, "'edge_weight' .* has weight -2"),
        ({"edge_weight": [1.0, -2, 1, 1, 1]}, "'edge_weight' .* edge 1 has weight -2"),
        ({"edge_weight": [torch.nan] * 5}, "'edge_weight' .* edge 0 has weight nan"),
    ],
)
def test_bad_input(sample, arguments, message):
    with pytest.raises(RuntimeError, match=f"^neighbor_sample: {message}"):
        sample(**{"seed": [0], "fanouts": [2], **arguments})


def test_a_sample_too_large_for_its_dtype_is_refused():
    graph = [torch.tensor(part, dtype=torch.int8) for part in (ROWPTR, COL, [0] * 100)]
    with pytest.raises(RuntimeError, match="int8 cannot number 300 sampled nodes"):
        neighbor_sample(*graph, [-1], disjoint=True)


def test_a_graph_on_two_devices_is_refused(device):
    if torch.device(device).type == "cpu":
        pytest.skip("needs a second device")
    rowptr, col = torch.tensor(ROWPTR, device=device), torch.tensor(COL)
    with pytest.raises(RuntimeError, match="'col' must be with the graph on"):
        neighbor_sample(rowptr, col, col, [1])
