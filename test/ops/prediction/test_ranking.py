import pytest
import torch
from oracle import loop_ranks, loop_top, raises, random_edges
from torch.testing import assert_close

from pyg_lib.ops import link_ranks, top_links

NAN, INF = torch.nan, torch.inf


def scored(scores, device):
    """One source, for which the destinations have these scores."""
    return torch.ones(1, 1, device=device), torch.tensor(scores, device=device)[:, None]


def edges_to(destinations, device):
    return torch.tensor([[0] * len(destinations), destinations], dtype=torch.int64, device=device)


@pytest.mark.parametrize(
    ("scores", "excluded", "ranks"),
    [
        ([3.0, 1.0, 2.0], [], [1, 3, 2]),
        ([1.0, 2.0, 1.0, 1.0], [], [3, 1, 3, 3]),
        ([3.0, 1.0, 2.0], [0, 0, 0], [1, 2, 1]),
        ([1.0, 1.0, 1.0], [0, 1, 1], [1.5, 1.5, 1]),
        ([2.0, NAN, 1.0], [], [2, 3, 3]),
        ([NAN, NAN, NAN], [0], [3, 2, 2]),
        ([INF, INF, -INF, -INF], [3], [1.5, 1.5, 3, 3.5]),
    ],
)
def test_ties_nan_and_repeated_exclusions(anywhere, scores, excluded, ranks):
    every, exclude = edges_to(range(len(scores)), anywhere), edges_to(excluded, anywhere)
    assert link_ranks(*scored(scores, anywhere), every, exclude=exclude).tolist() == ranks


def test_the_best_leave_out_what_is_excluded_or_has_no_score(anywhere):
    embeddings = scored([1.0, NAN, 5.0, 1.0, -INF, INF, 1.0], anywhere)
    exclude = edges_to([2, 2], anywhere)
    best, found = top_links(*embeddings, exclude[0, :1], 8, exclude=exclude)
    assert found.tolist() == [[5, 0, 3, 6, -1, -1, -1, -1]]
    assert best.tolist() == [[INF, 1, 1, 1, -INF, -INF, -INF, -INF]]
    assert top_links(*embeddings, exclude[0, :1], 3)[1].tolist() == [[5, 2, 0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_collapsed_model_gets_the_middle_rank(device, dtype):
    """Equal rows must score the same in every bit, wherever they lie in the product."""
    x = torch.randn(1, 401, device=device).to(dtype).repeat(453, 1)
    edge_index, edge_type = random_edges(33, 2, (453, 453), device)
    relation = torch.randn(2, 401, device=device)
    assert link_ranks(x, x, edge_index, relation, edge_type).unique().tolist() == [227]


def test_scores_in_16_bits_do_not_tie_by_their_rounding(anywhere):
    dst = torch.tensor([[256, 0], [256, 1]], dtype=torch.bfloat16, device=anywhere)
    with torch.autocast(anywhere.type, torch.bfloat16):
        assert link_ranks(torch.ones_like(dst), dst, edges_to([0, 1], anywhere)).tolist() == [2, 1]


def problem(device, queries=20):
    src, dst, relation = (torch.randint(-3, 4, (n, 5), device=device).float() for n in (6, 30, 3))
    edge_index, edge_type = random_edges(queries, 3, (6, 30), device)
    return src, dst, edge_index, relation, edge_type, *random_edges(150, 3, (6, 30), device)


def rankings(src, dst, edge_index, relation, edge_type, exclude, exclude_type):
    ranks = link_ranks(src, dst, edge_index, relation, edge_type, exclude, exclude_type)
    best, found = top_links(src, dst, edge_index[0], 4, relation, edge_type, exclude, exclude_type)
    return ranks.cpu(), best.cpu().double(), found.cpu()


def loops(src, dst, edge_index, *rest):
    return loop_ranks(src, dst, edge_index, *rest), *loop_top(src, dst, edge_index[0], 4, *rest)


def test_several_batches(anywhere):
    arguments = problem(anywhere, queries=600)
    assert_close(rankings(*arguments), loops(*arguments))


@pytest.mark.parametrize("k", [1, 7, 200])
@pytest.mark.parametrize("values", [40, 1009])
def test_the_best_are_found_in_any_block(device, k, values):
    """A prime number of destinations leaves some after the last block. The very best is there."""
    dst = (torch.randperm(1009, device=device) % values).float()[:, None]
    dst[-1] = values
    src = torch.tensor([[1.0], [-1.0]], device=device)
    expected = (src @ dst.T).sort(descending=True, stable=True)
    found = top_links(src, dst, torch.arange(2, device=device), k)
    assert_close(found, tuple(each[:, :k] for each in expected), rtol=0, atol=0)


@pytest.mark.slow
def test_more_rivals_than_float32_can_count(device):
    dst = torch.zeros(2**24 + 3, 1, device=device)
    dst[0] = 1
    assert link_ranks(dst[:1], dst, edges_to([0], device)).tolist() == [1]


class Rankings(torch.nn.Module):
    def forward(self, *arguments):
        return rankings(*arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tool", ["compile", "export", "script", "inference_mode"])
def test_tools(device, tool):
    arguments = problem(device)
    arguments[0].requires_grad_()
    torch.compiler.reset()
    function = {
        "compile": lambda: torch.compile(
            rankings, fullgraph=True, dynamic=True, backend="aot_eager"
        ),
        "export": lambda: torch.export.export(Rankings(), arguments).module(),
        "script": lambda: torch.jit.script(rankings),
        "inference_mode": lambda: torch.inference_mode()(rankings),
    }[tool]()
    results = function(*arguments)
    assert not any(result.requires_grad for result in results)
    assert_close(results, loops(*arguments))


def test_bad_arguments(device):
    x, ids = torch.ones(4, 5, device=device), torch.ones(2, 6, dtype=torch.int64, device=device)
    for op, rest, kind, message in [
        (link_ranks, (ids * 4,), RuntimeError, "each source in 'edge_index' must lie in [0, 4)"),
        (link_ranks, (ids, None, None, -ids), RuntimeError, "each source in 'exclude' must lie in"),
        (link_ranks, (ids, x, ids[0], ids), ValueError, "'exclude_type' must be given with"),
        (link_ranks, (ids, x, ids[0], None, ids[0]), ValueError, "'exclude' must be given with"),
        (link_ranks, (ids, x, ids[0], ids, ids[0] * 4), RuntimeError, "'exclude_type' must lie in"),
        (
            top_links,
            (ids[0] * 4, 2),
            RuntimeError,
            "'source' must lie in [0, 4), but source[0] is 4",
        ),
        (top_links, (ids, 2), RuntimeError, "'source' must have shape [queries]"),
        (top_links, (ids[0], 2, x, -ids[0]), RuntimeError, "'edge_type' must lie in [0, 4)"),
        (top_links, (ids[0], -1), RuntimeError, "'k' must lie in [0, 2**31 - 1), but it is -1"),
        (top_links, (ids[0], 1.5), TypeError, "'k' must be an integer, but it is 1.5"),
    ]:
        with raises(f"{op.__name__}: {message}", kind):
            op(x, x, *rest)


def test_memory_does_not_follow_queries_times_destinations(gpu):
    x, edges = torch.randn(50_000, 16, device=gpu), random_edges(9000, 1, (99, 99), gpu)[0]
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    link_ranks(x, x, edges, exclude=edges), top_links(x, x, edges[0], 10, exclude=edges)
    assert torch.cuda.max_memory_allocated() - before < 256 << 20
