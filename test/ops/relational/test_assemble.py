import copy
import gc
import math
import pickle
import weakref
from unittest import mock

import pytest
import torch
from oracle import Precision, poison_allocator, raises, random_edges
from torch.utils._pytree import tree_map

from pyg_lib.ops import RelationPlan, assemble, relational_matmul
from pyg_lib.ops._graph import links

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* is in beta")


class Problem:
    """By default few enough nodes that many edges are parallel, and some nodes with none."""

    def __init__(self, device, widths=(4, 4), size=(7, 9), edges=90, relations=5, dtype="float32"):
        self.precision, self.size = Precision(dtype), size
        self.edges = random_edges(edges, relations, [n - n // 4 for n in size], device)
        self.plan = RelationPlan(*self.edges, relations, size)
        self.weight = self.precision.randn(relations, *widths, device=device)
        self.edge_weight = self.precision.randn(edges, device=device)

    def dense(self, edge_weight=None, reduce="sum", diagonal=False):
        (source, destination), types = self.edges
        weight = self.weight.detach().double()
        if weight.dim() == 4:
            weight = torch.stack([torch.block_diag(*blocks) for blocks in weight])
        scale = weight.new_ones(len(types)) if edge_weight is None else edge_weight.double()
        if reduce == "mean":
            is_alike = (types[:, None] == types) & (destination[:, None] == destination)
            scale = scale / is_alike.sum(1)
        if diagonal:
            scale = scale * (source == destination)
        out = weight.new_zeros(*self.size[::-1], *weight.shape[1:])
        out.index_put_((destination, source), weight[types] * scale[:, None, None], accumulate=True)
        return out.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)

    def check(self, *arguments, **options):
        poison_allocator(self.weight.device)
        matrix = assemble(self.plan, self.weight, *arguments, **options)
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values(), matrix.shape
        torch.sparse_compressed_tensor(*parts, layout=matrix.layout, check_invariants=True)
        self.precision.assert_close(matrix.to_dense(), self.dense(*arguments, **options))
        return matrix


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "widths",
    [
        *[(1, 1), (3, 7), (4, 1), (1, 5), (2, 2), (3, 3), (16, 16), (6, 4), (8, 24), (50, 100)],
        *[(47, 47), (128, 64), (1, 4, 6), (3, 2, 2), (2, 6, 4), (4, 3, 2)],
    ],
    ids=str,
)
def test_values_layout_and_product(anywhere, widths, dtype):
    problem = Problem(anywhere, widths, dtype=dtype)
    side = math.gcd(*widths[-2:])
    x = problem.precision.randn(7, math.prod(widths[:-1]), device=anywhere)
    for edge_weight in None, problem.edge_weight:
        for reduce in "sum", "mean":
            problem.check(edge_weight, reduce, diagonal=True)
            matrix = problem.check(edge_weight, reduce)
            factors = None if edge_weight is None else edge_weight.double()
            operands = x.double(), problem.plan, problem.weight.double(), factors, reduce
            expected = relational_matmul(*operands)
            problem.precision.assert_close(matrix @ x.flatten(), expected.flatten())
    assert matrix.layout == (torch.sparse_bsr if side > 1 else torch.sparse_csr)
    assert matrix.values().shape[1:] == ((side, side) if side > 1 else ())
    links = problem.edges[0].unique(dim=1).shape[1]
    assert matrix.values().numel() == links * math.prod(widths)


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(1, 1), (2, 3), (4, 8), (16, 16)], ids=str)
def test_many_links(anywhere, widths):
    problem = Problem(anywhere, widths, size=(90, 70), edges=3000)
    matrix = problem.check(problem.edge_weight, "mean")
    again = assemble(copy.deepcopy(problem.plan), problem.weight, problem.edge_weight, "mean")
    assert torch.equal(matrix.values(), again.values())


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        {"edges": 0},
        {"edges": 0, "widths": (2, 3)},
        {"edges": 0, "relations": 0},
        {"edges": 0, "size": (0, 4), "widths": (4, 6)},
        {"edges": 0, "size": (4, 0), "widths": (4, 6)},
        {"widths": (0, 4)},
        {"widths": (4, 0)},
        {"widths": (0, 0)},
        {"edges": 1, "size": (1, 1)},
    ],
    ids=str,
)
def test_empty_sides(anywhere, case, diagonal):
    problem = Problem(anywhere, **case)
    matrix = problem.check(problem.edge_weight, "mean", diagonal=diagonal)
    assert (matrix @ problem.weight.new_ones(matrix.shape[1])).shape == matrix.shape[:1]


@pytest.mark.parametrize("size", [(8, 8), (5, 8), (8, 5)])
def test_the_diagonal_stores_a_block_for_every_node(anywhere, size):
    matrix = Problem(anywhere, size=size).check(diagonal=True)
    assert matrix.col_indices().tolist() == list(range(min(size)))


def test_strided_and_misaligned_operands(anywhere):
    problem = Problem(anywhere)
    problem.weight = problem.weight.mT
    problem.check(torch.randn(90, 2, device=anywhere)[:, 1])
    problem.weight = torch.randn(21, device=anywhere)[1:].view(5, 4, 1)
    problem.check(problem.edge_weight[:1].expand(90))


def test_infinity_stays_in_its_block(anywhere):
    edges = torch.tensor([[0, 1], [0, 1]], device=anywhere)
    weight = torch.tensor([math.inf, 1], device=anywhere).view(2, 1, 1).expand(2, 2, 2)
    matrix = assemble(RelationPlan(edges, edges[0], 2, (2, 2)), weight)
    assert torch.equal(matrix.values(), weight)


@pytest.mark.parametrize(("width", "dtype"), [(2047, torch.int32), (2049, torch.int64)])
def test_indices_widen_when_they_must(anywhere, width, dtype):
    nodes = 1 << 20
    edge_index = torch.tensor([[nodes - 1], [0]], device=anywhere)
    plan = RelationPlan(edge_index, edge_index[1], 1, (nodes, 1))
    matrix = assemble(plan, torch.ones(1, width, 2, device=anywhere))
    assert matrix.crow_indices().dtype == matrix.col_indices().dtype == dtype
    assert matrix.col_indices().tolist() == 2 * list(range((nodes - 1) * width, nodes * width))


@pytest.mark.parametrize("widths", [(4, 4), (4, 6), (3, 2), (2, 4, 2)], ids=str)
def test_the_limit_counts_values_and_indices(device, widths):
    problem = Problem(device, widths)
    matrix = assemble(problem.plan, problem.weight, max_bytes=math.inf)
    size = matrix.values().nbytes + matrix.crow_indices().nbytes + matrix.col_indices().nbytes
    assemble(problem.plan, problem.weight, max_bytes=size)
    with raises(f"would take {size:,} bytes (0.0 GiB), but 'max_bytes' is {size - 1:,}"):
        assemble(problem.plan, problem.weight, max_bytes=size - 1)


def test_a_huge_matrix_is_refused_before_its_weights_are_copied(device):
    problem = Problem(device, size=(1, 1))
    weight = torch.ones((), device=device).expand(5, 1 << 20, 1 << 20)
    with raises("assemble: the 1,048,576 × 1,048,576 matrix would take 4,398,046,511,116 bytes"):
        assemble(problem.plan, weight)


def test_the_pattern_is_found_once_for_all_widths_and_views_of_a_plan(device):
    plan = Problem(device).plan
    stored = len(pickle.dumps(plan))
    with mock.patch.object(links, "_find_links", wraps=links._find_links) as find:
        for width, same in enumerate([plan, plan.to(device), tree_map(lambda t: t, plan)], 2):
            assemble(same, torch.ones(5, width, 4, device=device))
    assert find.call_count == 1
    assert list(vars(plan)) == ["_tensors"]
    assert len(pickle.dumps(plan)) == pytest.approx(stored, abs=64)  # It holds addresses as text.


def test_the_pattern_is_freed_with_the_plan(device):
    problem = Problem(device)
    matrix = problem.check()
    pattern = weakref.ref(links._known[problem.plan._tensors[0]][1][False].source)
    expected = problem.dense()
    del problem
    gc.collect()
    assert pattern() is None
    Precision("float32").assert_close(matrix.to_dense(), expected)


def test_copies_of_a_used_plan(device):
    problem = Problem(device)
    problem.check()
    plan = problem.plan
    for problem.plan in pickle.loads(pickle.dumps(plan)), plan.to("cpu").to(device):
        problem.check()


@pytest.mark.parametrize("widths", [(1, 1), (4, 4), (4, 6)], ids=str)
def test_a_matrix_shares_no_memory(anywhere, widths):
    problem = Problem(anywhere, widths)
    with torch.inference_mode():
        problem.check()
    matrix = problem.check()
    for part in matrix.crow_indices(), matrix.col_indices(), matrix.values():
        part.fill_(-1)
    problem.check()


def test_the_matrix_is_detached(anywhere):
    problem = Problem(anywhere, (3, 2))
    problem.weight.requires_grad_()
    matrix = problem.check(problem.edge_weight.requires_grad_())
    assert not matrix.requires_grad


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(4, 4), (3, 2)], ids=str)
def test_a_compiled_function_runs_it_eagerly(device, widths):
    problem = Problem(device, widths)
    x = torch.randn(7 * widths[0], device=device)

    @torch.compile(backend="aot_eager")
    def apply(plan, weight, x):
        return (assemble(plan, weight * 2, reduce="mean") @ x) / 2

    expected = problem.dense(reduce="mean") @ x.double()
    problem.precision.assert_close(apply(problem.plan, problem.weight, x), expected)
    problem.check()


@pytest.mark.parametrize("widths", [(4, 4), (4, 6)], ids=str)
def test_later_calls_do_not_synchronise(cuda, widths):
    problem = Problem(cuda, widths)
    problem.check()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assemble(problem.plan, problem.weight, problem.edge_weight, "mean")
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("value", [-5, 10**6])
@pytest.mark.parametrize("field", [0, 2, 8])
def test_a_damaged_plan_is_refused(anywhere, field, value):
    problem = Problem(anywhere)
    problem.plan._tensors[field][1] = value
    with raises("assemble: 'plan."):
        assemble(problem.plan, problem.weight)


def test_bad_arguments():
    problem = Problem("cpu")
    plan, weight, edge_weight = problem.plan, problem.weight, problem.edge_weight
    with raises("assemble: 'plan' must be a RelationPlan, but it is a <class 'tuple'>", TypeError):
        assemble(problem.edges, weight)
    with raises("assemble: 'weight' must be a tensor, but it is None", TypeError):
        assemble(plan, None)
    with raises("[relations, in, out] with relations = 5, but it has shape [4, 4, 4]"):
        assemble(plan, weight[1:])
    with raises("'weight' must be float32 or float64, but it is torch.bfloat16"):
        assemble(plan, weight.bfloat16())
    with raises("'plan' must be with 'weight' on meta, but it is on cpu"):
        assemble(plan, weight.to("meta"))
    with raises("'edge_weight' must have shape [edges] with edges = 90, but it has shape [89]"):
        assemble(plan, weight, edge_weight[1:])
    with raises("'edge_weight' must have the dtype and device of 'weight'"):
        assemble(plan, weight, edge_weight.double())
    with raises("'reduce' must be 'sum' or 'mean', but it is 'max'", ValueError):
        assemble(plan, weight, reduce="max")
    for limit in -1, math.nan, None:
        with raises(f"'max_bytes' must be a number from 0 up, but it is {limit}", ValueError):
            assemble(plan, weight, max_bytes=limit)
