"""Results and gradients of `graph_attention`, against rows for each edge in float64."""

import pytest
import torch
from oracle import TOLERANCES, assert_within, loop_attention, poison_allocator, using_threads
from torch.testing import assert_close

from pyg_lib._kernels import trace
from pyg_lib.ops import EdgePlan, graph_attention

each_score = pytest.mark.parametrize("score", ["dot", "additive", "gatv2"])
PER_EDGE = "edge_key", "edge_value", "edge_score", "edge_weight"


class Problem:
    def __init__(self, device, score, dtype, edges, size, heads=2, widths=(8, 8), extras=()):
        def randn(*shape):
            return torch.randn(shape, device=device).to(dtype).requires_grad_()

        self.score, self.dtype, self.size = score, dtype, size
        self.edges = torch.stack([torch.randint(max(n, 1), (edges,), device=device) for n in size])
        keys, values = (heads,) if score == "additive" else (heads, widths[0]), (heads, widths[1])
        shapes = {"query": (size[1], *keys), "key": (size[0], *keys), "value": (size[0], *values)}
        shapes |= {"att": keys} if score == "gatv2" else {}
        per_edge = dict(zip(PER_EDGE, (keys, values, (heads,), (heads,)), strict=True))
        shapes |= {name: (edges, *per_edge[name]) for name in extras}
        self.leaves = {name: randn(*shape) for name, shape in shapes.items()}
        self.devices = [device] if device.type == "cuda" else []
        self.grad = randn(size[1], *values).detach()
        if score == "gatv2":
            self.leaves["att"].data /= max(widths[0], 1) ** 0.5

    def ours(self, graph=None, **options):
        if self.edges.is_cuda:
            poison_allocator(self.edges.device)
        graph = self.edges if graph is None else graph
        options |= {"graph": graph, "score": self.score}
        # Returned weights, and the gradients of edges, take another path than the usual call.
        with torch.random.fork_rng(enabled="dropout" in options, devices=self.devices):
            _, weights = graph_attention(**self.leaves, **options, return_weights=True)
        out = graph_attention(**self.leaves, **options)
        return out, weights, *torch.autograd.grad(out, list(self.leaves.values()), self.grad)

    def loop(self, dtype=torch.float64, **options):
        leaves = {name: t.detach().to(dtype).requires_grad_() for name, t in self.leaves.items()}
        out, weights = loop_attention(**leaves, edge_index=self.edges, score=self.score, **options)
        grads = torch.autograd.grad(out, list(leaves.values()), self.grad.to(dtype))
        return out, weights, *grads

    def check(self, **options):
        """A softmax multiplies the error of its scores, and its gradient cancels. So the bound is
        that of a product, or twice the error of torch's own float32."""
        found, exact = self.ours(**options), self.loop(**options)
        rounding = TOLERANCES[str(self.dtype).removeprefix("torch.")]
        assert found[1].dtype == torch.promote_types(self.dtype, torch.float32)
        assert all(each.dtype == self.dtype for each in (found[0], *found[2:]))
        for ours, plain, right in zip(
            found, self.loop(torch.float32, **options), exact, strict=True
        ):
            assert ours.shape == right.shape
            norm = right.norm().item()
            if norm < 1e-9:
                assert ours.abs().sum() < 1e-4
                continue
            own = (plain - right).norm().item() / norm if self.dtype != torch.float64 else 1e-14
            sums = 2 if "edge_key" in self.leaves or "edge_value" in self.leaves else 1
            assert_within(ours.flatten(1), right.flatten(1), sums * rounding + 2 * own, norm)


@pytest.mark.slow
@each_score
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_heads_of_any_number_and_width(anywhere, score, dtype):
    for heads, widths in [
        *[(1, (1, 1)), (3, (2, 7)), (8, (8, 8)), (4, (64, 64)), (5, (12, 48)), (3, (4, 4))],
        *[(1, (300, 256)), (2, (33, 130)), (40, (16, 16)), (3, (128, 128))],
    ]:
        Problem(anywhere, score, dtype, 500, (60, 40), heads, widths).check()


@each_score
@pytest.mark.parametrize("extras", [*([name] for name in PER_EDGE), PER_EDGE])
def test_terms_of_edges(anywhere, score, extras):
    problem = Problem(anywhere, score, torch.float32, 700, (30, 50), 3, (8, 20), extras)
    problem.check()
    problem.check(scale=0.7, negative_slope=-0.3)


@each_score
def test_a_softmax_for_each_relation(anywhere, score):
    problem = Problem(anywhere, score, torch.float64, 900, (30, 20), extras=PER_EDGE)
    for types in torch.randint(-3, 4, (900,)), torch.zeros(900, dtype=torch.uint8):
        problem.check(edge_type=types.to(anywhere))
    one = Problem(anywhere, score, torch.float64, 9, (3, 1))
    one.check(edge_type=torch.ones(9, dtype=torch.int64, device=anywhere))


@pytest.mark.slow
@each_score
@pytest.mark.parametrize("widths", [(1, 2), (32, 32), (96, 160)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hubs_at_both_ends(anywhere, score, widths, dtype):
    problem = Problem(anywhere, score, dtype, 9_000, (700, 900), 2, widths)
    # No edge joins the hubs: its many copies would all round the same way, in the oracle too.
    problem.edges[0, ::3], problem.edges[1, 1::3], problem.edges[1, 2:4500:3] = 5, 899, 0
    problem.check()


@each_score
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_streams_of_wide_rows(gpu, score, dtype):
    for heads, width in (4, 64), (5, 32), (21, 8), (3, 128), (2, 256), (3, 56):
        problem = Problem(gpu, score, dtype, 6_000, (700, 900), heads, (width, width))
        problem.edges[0, ::30], problem.edges[1, ::41] = 5, 899  # Long enough to be cut.
        with trace.recording() as names:
            problem.ours()
        assert any("stream_kernel" in name for name in names)
        problem.check()


@pytest.mark.slow
@each_score
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_hub_of_many_edges(device, score, dtype):
    problem = Problem(device, score, dtype, 300_000, (70_000, 3))
    problem.grad *= 256  # Or the gradients of the sources are subnormal in float16.
    problem.check()
    sums = torch.zeros(3, 2, device=device).double()
    sums.index_add_(0, problem.edges[1], problem.ours()[1].detach().double())
    assert_close(sums, torch.ones_like(sums), rtol=1e-5, atol=0)


@each_score
@pytest.mark.parametrize(
    ("edges", "size", "heads", "widths"),
    [
        *[(0, (4, 5), 2, (4, 4)), (0, (0, 5), 2, (4, 4)), (0, (4, 0), 2, (4, 4))],
        *[(6, (4, 5), 0, (4, 4)), (6, (4, 5), 2, (0, 4)), (6, (4, 5), 2, (4, 0))],
    ],
)
def test_sizes_of_zero(anywhere, score, edges, size, heads, widths):
    for extras in (), PER_EDGE:
        problem = Problem(anywhere, score, torch.float64, edges, size, heads, widths, extras)
        for options in {}, {"edge_type": problem.edges[0]}:
            assert_close(problem.ours(**options), problem.loop(**options))


@each_score
def test_masked_edges_count_for_nothing(anywhere, score):
    problem = Problem(anywhere, score, torch.float64, 200, (10, 12), extras=["edge_score"])
    is_masked = (problem.edges[1] < 2) | (problem.edges[0] == 3)
    problem.leaves["edge_score"].data[is_masked] = -torch.inf
    out, weights, *grads = found = problem.ours()
    assert not out[:2].any()
    assert not weights[is_masked].any()
    assert all(grad.isfinite().all() for grad in grads)
    assert_close(found, problem.loop())


@each_score
def test_large_scores_do_not_overflow(anywhere, score):
    problem = Problem(anywhere, score, torch.float16, 200, (10, 12))
    out, weights, *_ = problem.ours(scale=1e6)
    assert out.isfinite().all()
    assert_close(weights.sum(0), weights.new_full((2,), len(problem.edges[1].unique())))


@each_score
def test_any_strides_and_offsets(anywhere, score):
    problem = Problem(anywhere, score, torch.float32, 300, (20, 30), 2, (16, 16), PER_EDGE)
    expected, given = problem.ours(), dict(problem.leaves)
    for lay_out in [
        lambda t: torch.cat([t.new_ones(1), t.flatten()])[1:].view_as(t),
        lambda t: torch.cat([t, t], 1)[:, t.shape[1] :],
        lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    ]:
        problem.leaves = {name: lay_out(t.detach()).requires_grad_() for name, t in given.items()}
        problem.grad = lay_out(problem.grad)
        assert_close(problem.ours(problem.edges.T.contiguous().T.int()), expected)
    problem.grad = problem.grad.new_ones(()).expand_as(problem.grad)
    problem.check()


@each_score
def test_a_plan_and_any_number_of_threads_give_the_same_bits(device, score):
    problem = Problem(device, score, torch.float32, 30_000, (500, 400), 2, (16, 16), PER_EDGE)
    problem.edges[:, ::4] = 7
    with using_threads(1):
        expected = problem.ours()
    with using_threads(3):
        found = problem.ours(EdgePlan(problem.edges, problem.size))
    assert all(map(torch.equal, found, expected))


@each_score
def test_dropout_drops_what_torch_would_from_the_weights(anywhere, score):
    problem = Problem(anywhere, score, torch.float64, 400, (20, 30))
    torch.manual_seed(1)
    found = problem.ours(dropout=0.4)
    torch.manual_seed(1)
    kept = torch.nn.functional.dropout(torch.ones_like(found[1]), 0.4)
    assert_close(found, problem.loop(edge_weight=kept))
    assert not problem.ours(dropout=1)[0].any()


@each_score
def test_autocast_narrows_the_rows_alone(anywhere, score):
    problem = Problem(anywhere, score, torch.float32, 400, (20, 30), extras=["edge_score"])
    rows = ["value"] + ["query", "key"] * (score != "additive")
    narrow = problem.leaves | {name: problem.leaves[name].bfloat16() for name in rows}
    expected = graph_attention(**narrow, graph=problem.edges, score=score)
    with torch.autocast(anywhere.type, torch.bfloat16):
        out = graph_attention(**problem.leaves, graph=problem.edges, score=score)
    assert_close(out, expected, rtol=0, atol=0)
    leaves = list(problem.leaves.values())
    assert_close(*(torch.autograd.grad(y, leaves, y.detach()) for y in (out, expected)))


def test_the_result_may_be_changed_in_place(anywhere):
    x = torch.randn(5, 2, 3, device=anywhere, dtype=torch.float64, requires_grad=True)
    edges = torch.randint(5, (2, 20), device=anywhere)
    out, weights = graph_attention(x, x, x, edges, return_weights=True)
    loss = out.relu_().sum() + weights.mul_(weights.detach().clone()).sum()
    out, weights = loop_attention(x, x, x, edges)
    expected = out.relu().sum() + (weights * weights.detach()).sum()
    assert_close(*(torch.autograd.grad(y, x) for y in (loss, expected)))


@each_score
def test_no_row_is_made_for_each_edge(gpu, score):
    problem = Problem(gpu, score, torch.float32, 400_000, (500, 500), 2, (128, 128))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    problem.ours()
    assert torch.cuda.max_memory_allocated() - before < 400_000 * 256 * 4 / 4


@each_score
def test_a_replay_follows_other_edges(gpu, score):
    problem = Problem(gpu, score, torch.float64, 300, (20, 30), extras=PER_EDGE)
    types, stream = torch.randint(3, (300,), device=gpu), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        problem.ours(edge_type=types)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = problem.ours(edge_type=types)
    problem.edges.random_(20)
    graph.replay()
    assert_close(found, problem.loop(edge_type=types))


@pytest.mark.slow
def test_one_compilation_serves_plans_of_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(graph_attention, fullgraph=True, dynamic=True)
    for round_, (edges, size) in enumerate([(50, (10, 14)), (90, (21, 17))]):
        problem = Problem(device, "gatv2", torch.float32, edges, size)
        plan = EdgePlan(problem.edges, size)
        with torch.compiler.set_stance("fail_on_recompile" if round_ else "default"):
            out = compiled(**problem.leaves, graph=plan, score="gatv2")
        grads = torch.autograd.grad(out, list(problem.leaves.values()), problem.grad)
        expected = problem.ours()
        assert_close((out, *grads), (expected[0], *expected[2:]))


@each_score
@pytest.mark.parametrize("heads", [1, 2, 4, 5])
def test_constant_masks_and_weights(anywhere, score, heads):
    problem = Problem(anywhere, score, torch.float32, 600, (20, 30), heads)
    mask = torch.zeros(600, 1, device=anywhere).masked_fill(problem.edges[:1].T < 3, -torch.inf)
    for weight in torch.rand(600, heads, device=anywhere), torch.rand(heads, 600).to(anywhere).T:
        problem.check(edge_score=mask.expand(-1, heads), edge_weight=weight, scale=0.5)


@pytest.mark.parametrize("score", ["dot", "gatv2"])
def test_a_key_that_is_the_value(anywhere, score):
    problem = Problem(anywhere, score, torch.float64, 9_000, (40, 30))
    problem.edges[0, ::2] = 1
    query, key, _, *att = problem.leaves.values()
    options = {"att": att[0]} if att else {}
    out = graph_attention(query, key, key, problem.edges, score, **options)
    expected, _ = loop_attention(query, key, key, problem.edges, score, **options)
    grads = [torch.autograd.grad(y, [query, key, *att], problem.grad) for y in (out, expected)]
    assert_close(*grads)


@each_score
def test_second_derivatives_of_the_usual_call(device, score):
    problem = Problem(device, score, torch.float64, 12, (4, 5), widths=(3, 3))
    constants = dict(zip(PER_EDGE[2:], torch.rand(2, 12, 2, device=device), strict=True))

    def attend(*leaves):
        given = dict(zip(problem.leaves, leaves, strict=True))
        given |= {"value": given["key"]} if score == "gatv2" else {}
        return graph_attention(**given, graph=problem.edges, score=score, scale=0.5, **constants)

    for frozen in (), ("query", "key", "att"):
        leaves = [t.detach().requires_grad_(n not in frozen) for n, t in problem.leaves.items()]
        if score == "gatv2" and frozen:
            continue
        options = {"check_batched_grad": True, "fast_mode": True}
        assert torch.autograd.gradcheck(attend, leaves, **options)
        assert torch.autograd.gradgradcheck(attend, leaves, **options)
        once, twice = (
            torch.autograd.grad(attend(*leaves), leaves[1 + bool(frozen)], problem.grad, None, more)
            for more in (False, True)
        )
        assert_close(once, twice)


def test_dropout_ignores_the_strides_of_the_factors(anywhere):
    problem = Problem(anywhere, "dot", torch.float64, 200, (9, 7), heads=3)
    factors, found = torch.rand(3, 200, device=anywhere).double().T, []
    for each in factors, factors.contiguous():
        torch.manual_seed(0)
        found.append(problem.ours(edge_weight=each, dropout=0.5))
    assert_close(*found)
