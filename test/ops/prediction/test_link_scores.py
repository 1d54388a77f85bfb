import pytest
import torch
from oracle import (
    Precision,
    doubles,
    loop_scores,
    poison_allocator,
    raises,
    random_edges,
    using_threads,
    with_gradients,
)
from torch.testing import assert_close

from pyg_lib.ops import link_scores

DTYPES = ["float32", "bfloat16", "float16", "float64"]
with_and_without_types = pytest.mark.parametrize("typed", [False, True], ids=["pairs", "triples"])


def scorer(score, edge_index, edge_type):
    return lambda src, dst, relation=None: score(
        src, dst, edge_index, relation, None if relation is None else edge_type
    )


def compare(precision, edges, *matrices):
    leaves = [matrix.requires_grad_() for matrix in matrices]
    grad = precision.randn(len(edges[1]), device=edges[1].device)
    expected = with_gradients(scorer(loop_scores, *edges), doubles(*leaves), grad)
    poison_allocator(grad.device)
    results = with_gradients(scorer(link_scores, *edges), leaves, grad)
    for result, wanted in zip(results, expected, strict=True):
        precision.assert_close(result, wanted)


@pytest.mark.slow
@with_and_without_types
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 6, 40, 132, 500])
def test_skewed_degrees(anywhere, dtype, width, typed):
    ids, precision = (torch.rand(3, 9000, device=anywhere) ** 7 * 300).long(), Precision(dtype)
    matrices = [precision.randn(rows, width, device=anywhere) for rows in (900, 1000, 301)]
    compare(precision, (ids[:2] * 17 % 900, ids[2]), *matrices[: 2 + typed])


@pytest.mark.parametrize(("edges", "rows", "width"), [(0, 3, 4), (0, 0, 4), (5, 3, 0), (1, 1, 1)])
def test_empty_sides(anywhere, edges, rows, width):
    edges = random_edges(edges, rows, (rows, rows), anywhere)
    compare(Precision("float32"), edges, *torch.randn(3, rows, width, device=anywhere))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_of_whole_numbers_are_rounded_once(anywhere, dtype):
    edges = random_edges(3000, 2, (3, 3), anywhere)
    leaves = [m.to(dtype).requires_grad_() for m in torch.randint(3, (3, 3, 600), device=anywhere)]
    grad = torch.ones(3000, device=anywhere)
    results = with_gradients(scorer(link_scores, *edges), leaves, grad)
    expected = with_gradients(scorer(loop_scores, *edges), doubles(*leaves), grad)
    assert all(map(torch.equal, results, (tensor.to(dtype) for tensor in expected)))


@pytest.mark.slow
def test_a_million_edges_of_one_node(anywhere):
    """All terms are positive, so a plain running sum in float32 would drift."""
    source = torch.arange(1_000_000, device=anywhere)
    src, dst = torch.rand(len(source), 4, device=anywhere), torch.ones(1, 4, device=anywhere)
    link_scores(src, dst.requires_grad_(), torch.stack([source, source * 0])).sum().backward()
    Precision("float32").assert_close(dst.grad, src.double().sum(0, keepdim=True))


def test_an_infinite_row_reaches_only_its_edges(anywhere):
    edge_index, edge_type = random_edges(50, 3, (40, 40), anywhere)
    src, dst, relation = torch.randn(3, 40, 8, device=anywhere)
    src[node := edge_index[0, -1]] = torch.inf
    scores = link_scores(src, dst.requires_grad_(), edge_index, relation, edge_type)
    scores.sum().backward()
    assert torch.equal(~scores.isfinite(), edge_index[0] == node)
    reached = (~dst.grad.isfinite()).any(1).nonzero().flatten()
    assert torch.equal(reached, edge_index[1, edge_index[0] == node].unique())


def test_the_edges_and_the_result_may_change_before_backward(device):
    edge_index, edge_type = random_edges(30, 3, (6, 6), device)
    x, relation = doubles(*torch.randn(2, 6, 4, device=device))
    expected = loop_scores(x, x, edge_index, relation, edge_type).relu()
    expected = torch.autograd.grad(expected.sum(), (x, relation))
    edge_index, edge_type = edge_index.int(), edge_type.int()
    scores = link_scores(x, x, edge_index, relation, edge_type).relu_()
    edge_index.fill_(99), edge_type.fill_(99)
    assert_close(torch.autograd.grad(scores.sum(), (x, relation)), expected)


def test_the_number_of_threads_changes_no_bit():
    ids = (torch.rand(3, 20_000) ** 7 * 50).long()
    leaves, grad = [m.requires_grad_() for m in torch.randn(3, 50, 20)], torch.randn(20_000)
    results = []
    for threads in 1, 3:
        with using_threads(threads):
            results.append(with_gradients(scorer(link_scores, ids[:2], ids[2]), leaves, grad))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("value", [-1, 4, 2**32])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (0, "each source in 'edge_index' must lie in [0, 4), but that of edge 2 is {}"),
        (1, "each destination in 'edge_index' must lie in [0, 3), but that of edge 2 is {}"),
        (2, "'edge_type' must lie in [0, 2), but edge_type[2] is {}"),
    ],
)
def test_a_bad_id_raises_and_leaves_the_device_usable(anywhere, row, message, value):
    x, ids = torch.ones(4, 5, device=anywhere), torch.ones(3, 6, dtype=torch.int64, device=anywhere)
    ids[row, 2] = value
    with raises("link_scores: " + message.format(value)):
        link_scores(x, x[:3], ids[:2], x[:2], ids[2])
    assert link_scores(x, x, ids[:2, :2]).tolist() == [5, 5]


def test_bad_arguments(device):
    x, ids = torch.ones(4, 5, device=device), torch.ones(2, 6, dtype=torch.int64, device=device)
    for arguments, kind, message in [
        (
            (x, x[:, :3], ids),
            RuntimeError,
            "'dst' must have shape [destinations, width] with width",
        ),
        ((x, x.double(), ids), RuntimeError, "'dst' must have the dtype and device of 'src'"),
        ((x.long(), x, ids), RuntimeError, "'src' must be float16, bfloat16, float32 or float64"),
        ((x, x, ids.T), RuntimeError, "'edge_index' must have shape [2, edges], but it has shape"),
        ((x, x, ids.float()), RuntimeError, "'edge_index' must hold integers"),
        ((x, x, [[0], [1]]), TypeError, "'edge_index' must be a tensor"),
        ((x[:0], x, ids), RuntimeError, "each source in 'edge_index' must lie in [0, 0)"),
        ((x, x, ids, x), ValueError, "'edge_type' must be given with 'relation'"),
        ((x, x, ids, None, ids[0]), ValueError, "'relation' must be given with 'edge_type'"),
        (
            (x, x, ids, x, ids[0, 1:]),
            RuntimeError,
            "'edge_type' must have shape [edges] with edges",
        ),
    ]:
        with raises(f"link_scores: {message}", kind):
            link_scores(*arguments)


class Decoder(torch.nn.Module):
    def forward(self, x, edge_index, relation, edge_type):
        return link_scores(x, x, edge_index, relation, edge_type)


@pytest.mark.slow
def test_it_exports_as_one_op_for_any_number_of_nodes_and_edges(device):
    def inputs(nodes, edges):
        edge_index, edge_type = random_edges(edges, 3, (nodes, nodes), device)
        return torch.randn(nodes, 4, device=device), edge_index, relation, edge_type

    relation, (nodes, edges) = torch.randn(3, 4, device=device), torch.export.dims("nodes", "edges")
    shapes = {0: nodes}, {1: edges}, None, {0: edges}
    program = torch.export.export(Decoder(), inputs(5, 9), dynamic_shapes=shapes)
    called = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert called == [torch.ops.pyg.link_scores.default]
    x, *rest = inputs(8, 20)
    for each in program, program.run_decompositions():
        assert_close(each.module()(x, *rest), loop_scores(x, x, *rest))


@with_and_without_types
def test_a_cuda_graph_follows_new_edges(gpu, typed):
    leaves = doubles(*torch.randn(2 + typed, 50, 8, device=gpu))
    edges, grad = random_edges(3000, 50, (50, 50), gpu), torch.randn(3000, device=gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        with_gradients(scorer(link_scores, *edges), leaves, grad)
    with torch.cuda.graph(graph, stream=stream):
        results = with_gradients(scorer(link_scores, *edges), leaves, grad)
    for ids in edges:
        ids.random_(50)
    graph.replay()
    assert_close(results, with_gradients(scorer(loop_scores, *edges), leaves, grad))


def test_no_row_for_an_edge(gpu):
    edges, x = random_edges(200_000, 9, (99, 99), gpu), torch.randn(99, 256, device=gpu)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    scorer(link_scores, *edges)(x.requires_grad_(), x, x).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 200_000 * x[0].nbytes / 6


def test_a_hook_may_restride_what_is_saved_but_not_narrow_it(device):
    z, relation = (torch.randn(rows, 4, device=device, requires_grad=True) for rows in (9, 3))
    ids = torch.randint(3, (3, 20), device=device)

    def gradients(pack):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
            scores = link_scores(z, z, ids[:2], relation, ids[2])
        return torch.autograd.grad(scores.sin().sum(), (z, relation))

    expected = gradients(torch.clone)
    torch.testing.assert_close(gradients(lambda t: t.repeat_interleave(2, 1)[:, ::2]), expected)
    with pytest.raises(RuntimeError, match="_triple_"):
        gradients(lambda t: t[:, :2] if len(t) == 3 and t.is_floating_point() else t)
