import pytest
import torch
from oracle import (
    Precision,
    doubles,
    loop_relational,
    poison_allocator,
    raises,
    random_edges,
    using_threads,
    with_gradients,
)

from pyg_lib.ops import RelationPlan, relational_matmul


@pytest.fixture(params=["sum", "mean"])
def reduce(request):
    return request.param


def compare(precision, edges, num_dst, reduce, x, weight, *edge_weight):
    plan = RelationPlan(*edges, len(weight), size=(len(x), num_dst))
    leaves = [tensor.requires_grad_() for tensor in (x, weight, *edge_weight)]
    grad = precision.randn(num_dst, weight.size(2), device=x.device)
    expected = with_gradients(
        lambda x, *rest: loop_relational(x, *edges, num_dst, *rest, reduce=reduce),
        doubles(*leaves),
        grad,
    )
    poison_allocator(x.device)
    results = with_gradients(
        lambda x, *rest: relational_matmul(x, plan, *rest, reduce=reduce), leaves, grad
    )
    for result, wanted in zip(results, expected, strict=True):
        precision.assert_close(result, wanted)


def compare_shapes(precision, edges, relations, size, k, m, reduce, weighted=True):
    shapes = [(size[0], k), (relations, k, m)] + [edges[1].shape] * weighted
    operands = (precision.randn(*shape, device=edges[1].device) for shape in shapes)
    compare(precision, edges, size[1], reduce, *operands)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "m"), [(3, 7), (16, 16), (50, 100), (128, 128), (520, 33)])
def test_widths(anywhere, precision, reduce, k, m):
    edges = random_edges(900, 6, (70, 50), anywhere)
    compare_shapes(precision, edges, 7, (75, 60), k, m, reduce, weighted=k != 16)


@pytest.mark.parametrize(
    ("edges", "relations", "size", "k", "m"),
    [
        (0, 3, (5, 4), 4, 5),
        (0, 3, (0, 4), 4, 5),
        (0, 3, (5, 0), 4, 5),
        (9, 3, (5, 4), 0, 5),
        (9, 3, (5, 4), 4, 0),
        (1, 1, (1, 1), 4, 5),
    ],
)
def test_empty_sides(anywhere, reduce, edges, relations, size, k, m):
    edges = random_edges(edges, relations, size, anywhere)
    compare_shapes(Precision("float32"), edges, relations, size, k, m, reduce)


def test_no_relations(anywhere):
    plan = RelationPlan(*random_edges(0, 0, (3, 2), anywhere), 0, size=(3, 2))
    x, weight = torch.ones(3, 4, device=anywhere), torch.ones(0, 4, 5, device=anywhere)
    assert torch.equal(relational_matmul(x, plan, weight), x.new_zeros(2, 5))


@pytest.mark.slow
@pytest.mark.parametrize("width", [6, 40, 132])
def test_skewed_degrees(device, precision, reduce, width):
    """Hubs among the sources, pairs and destinations, between long runs of nodes with no edge."""
    ids = (torch.rand(3, 20_000, device=device) ** 7 * 300).long()
    edges = ids[:2] * 17 % 5000, ids[2]
    compare_shapes(precision, edges, 300, (5000, 5000), width, width, reduce)


@pytest.mark.parametrize("width", [1, 2, 4, 8, 24])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_sums_of_whole_numbers_are_rounded_once(anywhere, dtype, width):
    """With one relation and the identity for its matrix, only the sums of the edges remain."""
    edge_index = (torch.rand(2, 20_000, device=anywhere) ** 7 * 300).long() * 17 % 5000
    edge_type = torch.zeros_like(edge_index[0])
    plan = RelationPlan(edge_index, edge_type, 1, size=(5000, 5000))
    x, grad = torch.randint(-3, 4, (2, 5000, width), device=anywhere).to(dtype)
    eye = torch.eye(width, device=anywhere, dtype=dtype)[None]
    results = with_gradients(lambda x: relational_matmul(x, plan, eye), [x.requires_grad_()], grad)
    expected = with_gradients(
        lambda x: loop_relational(x, edge_index, edge_type, 5000, eye.double()), doubles(x), grad
    )
    assert all(map(torch.equal, results, (tensor.to(dtype) for tensor in expected)))


@pytest.mark.parametrize("length", [31, 32, 33, 63, 64, 65, 1023, 1024, 1025])
def test_segments_around_the_lengths_at_which_kernels_cut(anywhere, length):
    destination = torch.arange(9, device=anywhere).repeat_interleave(length)
    edges = torch.stack([destination.flip(0), destination]), torch.zeros_like(destination)
    compare_shapes(Precision("float64"), edges, 1, (9, 9), 64, 3, "mean")


def test_a_million_neighbours(anywhere):
    """All terms are positive, so a plain running sum in float32 would drift."""
    count = 1_000_000
    source = torch.arange(count, device=anywhere)
    plan = RelationPlan(torch.stack([source, source * 0]), source * 0, 1, size=(count, 1))
    x = torch.rand(count, 4, device=anywhere)
    out = relational_matmul(x, plan, torch.eye(4, device=anywhere)[None], reduce="mean")
    Precision("float32").assert_close(out, x.double().mean(0, keepdim=True))


@pytest.mark.parametrize(("k", "m"), [(128, 128), (392, 520)])
def test_products_large_enough_for_every_kernel(cuda, precision, k, m):
    edges = random_edges(150_000, 3, (9000, 40_000), cuda)
    compare_shapes(precision, edges, 3, (9000, 40_000), k, m, "mean")


def test_views(anywhere, precision):
    edge_index, edge_type = random_edges(800, 5, (60, 50), anywhere)
    edges = edge_index.T.contiguous().T[:, ::2], edge_type[::2]
    weight = precision.randn(5, 24, 40, device=anywhere).mT
    edge_weight = precision.randn(400, 2, device=anywhere)[:, 1]
    wide = precision.randn(60, 48, device=anywhere)
    for x in wide[:, 1:41], wide[:, :40].T.contiguous().T:
        compare(precision, edges, 50, "mean", x, weight, edge_weight)


def test_the_gradient_of_a_sum(anywhere):
    edges = random_edges(300, 4, (30, 20), anywhere)
    x = torch.randn(30, 8, device=anywhere, dtype=torch.float64, requires_grad=True)
    weight = x.new_empty(4, 8, 6).normal_().requires_grad_()
    plan = RelationPlan(*edges, 4, size=(30, 20))
    outs = relational_matmul(x, plan, weight), loop_relational(x, *edges, 20, weight)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), (x, weight)) for out in outs))


def test_blocks_and_one_hot_rows_equal_their_dense_forms(anywhere, reduce):
    edges = random_edges(300, 4, (30, 20), anywhere)
    plan = RelationPlan(*edges, 4, size=(30, 20))
    x, blocks, table, edge_weight = (
        torch.randn(shape, device=anywhere, dtype=torch.float64, requires_grad=True)
        for shape in [(30, 6), (4, 3, 2, 5), (4, 11, 15), (300,)]
    )
    ids = torch.randint(11, (30,), device=anywhere)
    diagonal = torch.stack([torch.block_diag(*relation) for relation in blocks])
    one_hot = torch.nn.functional.one_hot(ids, 11).double()
    for short, dense, leaves in [
        ((x, blocks), (x, diagonal), (x, blocks, edge_weight)),
        ((ids, table), (one_hot, table), (table, edge_weight)),
    ]:
        out = relational_matmul(short[0], plan, short[1], edge_weight, reduce)
        expected = loop_relational(dense[0], *edges, 20, dense[1], edge_weight, reduce)
        torch.testing.assert_close(out, expected)
        grads = [torch.autograd.grad(y.sin().sum(), leaves) for y in (out, expected)]
        torch.testing.assert_close(*grads)


def test_an_infinite_source_reaches_only_its_destinations(anywhere):
    edge_index, edge_type = random_edges(200, 3, (40, 40), anywhere)
    x = torch.randn(40, 8, device=anywhere)
    x[0] = torch.inf
    plan = RelationPlan(edge_index, edge_type, 3, size=(40, 40))
    out = relational_matmul(x, plan, torch.randn(3, 8, 8, device=anywhere))
    reached = edge_index[1, edge_index[0] == 0].unique()
    assert torch.equal((~out.isfinite()).any(1).nonzero().flatten(), reached)


def test_the_number_of_threads_changes_no_bit():
    ids = (torch.rand(3, 30_000) ** 7 * 50).long()
    plan = RelationPlan(ids[:2], ids[2], 50, size=(50, 50))
    leaves = [torch.randn(shape).requires_grad_() for shape in [(50, 20), (50, 20, 9), (30_000,)]]
    grad, results = torch.randn(50, 9), []
    for threads in 1, 3:
        with using_threads(threads):
            results.append(
                with_gradients(lambda x, *rest: relational_matmul(x, plan, *rest), leaves, grad)
            )
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("shape", [(3, 4, 6), (3, 2, 2, 3)], ids=["dense", "blocks"])
@pytest.mark.parametrize("edges", [0, 60])
def test_a_weight_for_each_head(anywhere, reduce, shape, edges):
    plan = RelationPlan(*random_edges(edges, 3, (7, 9), anywhere), 3, (7, 9))
    leaves = doubles(*(torch.randn(each, device=anywhere) for each in ((7, 4), shape, (edges, 3))))

    def head_by_head(x, weight, edge_weight):
        outs = [relational_matmul(x, plan, weight, each, reduce) for each in edge_weight.T]
        return torch.cat([out.chunk(3, 1)[head] for head, out in enumerate(outs)], 1)

    def together(x, weight, edge_weight):
        return relational_matmul(x, plan, weight, edge_weight, reduce).mul_(1)

    grad = torch.randn(9, 6, device=anywhere)
    torch.testing.assert_close(*(with_gradients(f, leaves, grad) for f in (together, head_by_head)))
    with raises("the heads of 'edge_weight' must share the 6 columns of the result equally"):
        together(*leaves[:2], leaves[2].new_ones(edges, 4))
