"""Blocks, diagonals and bases, against the dense matrices that they stand for."""

import pytest
import torch
from oracle import (
    Precision,
    assert_within,
    doubles,
    loop_relational,
    poison_allocator,
    random_edges,
    using_threads,
    with_gradients,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from pyg_lib.ops import RelationPlan, relational_matmul
from pyg_lib.ops._relational.bases import look_up_in_bases


def dense(blocks):
    return torch.stack([torch.block_diag(*relation) for relation in blocks])


def compare(precision, edges, size, blocks, reduce="mean", create_graph=False):
    (relations, count, k, m), device = blocks.shape, blocks.device
    plan = RelationPlan(*edges, relations, size)
    shapes = (size[0], count * k), edges[1].shape, (size[1], count * m)
    x, edge_weight, grad = (precision.randn(*shape, device=device) for shape in shapes)
    leaves = [tensor.requires_grad_() for tensor in (x, blocks, edge_weight)]
    expected = with_gradients(
        lambda x, w, e: loop_relational(x, *edges, size[1], dense(w), e, reduce),
        doubles(*leaves),
        grad,
    )
    poison_allocator(device)
    out = relational_matmul(x, plan, blocks, edge_weight, reduce)
    results = out, *torch.autograd.grad(out, leaves, grad, create_graph=create_graph)
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == precision.dtype
        rows = (each.flatten(1) if each.dim() > 1 else each for each in (result, wanted))
        assert_within(*rows, 2 * precision.tolerance)  # The pairs' rows are rounded too.


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        (37, 1, 1),
        (64, 1, 1),
        (21, 5, 5),
        (4, 4, 8),
        (3, 12, 16),
        (2, 9, 3),
        (3, 1, 40),
        (2, 17, 32),
        (3, 33, 2),
        (1, 5, 7),
    ],
    ids=str,
)
def test_shapes_of_blocks(device, precision, shape):
    """The first relation is cut into pieces, and the last has no edge."""
    edge_index, _ = random_edges(5000, 1, (300, 9000), device)
    edges = edge_index, (torch.rand(5000, device=device) ** 5 * 6).long()
    compare(precision, edges, (300, 9000), precision.randn(7, *shape, device=device))


def test_blocks_large_enough_for_every_kernel(cuda, precision):
    edges, weight = random_edges(30_000, 2, (900, 40_000), cuda), (2, 2, 200, 264)
    compare(precision, edges, (900, 40_000), precision.randn(*weight, device=cuda))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("shape", [(6, 1, 1), (3, 2, 5), (2, 33, 3), (2, 0, 3), (2, 3, 0)], ids=str)
def test_transposed_blocks_in_both_backward_passes(anywhere, shape, create_graph):
    count, k, m = shape
    blocks = torch.randn(3, count, m, k, device=anywhere, dtype=torch.float64).mT
    edges = random_edges(60, 3, (9, 8), anywhere)
    compare(Precision("float64"), edges, (9, 8), blocks, "sum", create_graph)


@pytest.mark.parametrize("side", [1, 3])
def test_an_infinity_stays_within_its_block(anywhere, side):
    plan = RelationPlan(*random_edges(60, 2, (9, 8), anywhere), 2, (9, 8))
    x, weight = (
        torch.rand(9, 3, side, device=anywhere),
        torch.rand(2, 3, side, side, device=anywhere),
    )
    x[:, 1] = torch.inf
    leaves = [x.flatten(1).requires_grad_(), weight.requires_grad_()]
    out = relational_matmul(leaves[0], plan, leaves[1])
    for result in out, *torch.autograd.grad(out, leaves, out.detach()):
        assert result.view(len(result), 3, -1).isfinite().all(2).all(0).tolist() == [1, 0, 1]


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_extremes_before_a_diagonal(anywhere, reduce):
    plan = RelationPlan(*random_edges(60, 2, (9, 8), anywhere), 2, (9, 8))
    leaves = doubles(torch.randn(9, 4, device=anywhere), torch.randn(2, 4, 1, 1, device=anywhere))
    grad = torch.randn(8, 4, device=anywhere)
    assert_close(
        with_gradients(lambda x, w: relational_matmul(x, plan, w, None, reduce), leaves, grad),
        with_gradients(
            lambda x, w: relational_matmul(x, plan, dense(w), None, reduce), leaves, grad
        ),
    )


@pytest.mark.parametrize("side", [1, 3])
def test_the_number_of_threads_changes_no_bit(side):
    plan = RelationPlan(*random_edges(9000, 2, (50, 9000)), 2, (50, 9000))
    leaves = [torch.randn(shape).requires_grad_() for shape in [(50, 4 * side), (2, 4, side, side)]]
    grad, results = torch.randn(9000, 4 * side), []
    for threads in 1, 3:
        with using_threads(threads):
            results.append(with_gradients(lambda x, w: relational_matmul(x, plan, w), leaves, grad))
    assert all(map(torch.equal, *results))


def test_only_the_blocks_count_as_flops(device):
    plan = RelationPlan(*random_edges(60, 2, (9, 8), device), 2, (9, 8))
    x, weight = doubles(torch.randn(9, 6, device=device), torch.randn(2, 3, 2, 5, device=device))
    with FlopCounterMode(display=False) as counter:
        relational_matmul(x, plan, weight).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * plan.num_pairs * weight[0].numel()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("edges", [0, 90, 400], ids=["no edges", "few edges", "few rows"])
def test_bases(anywhere, reduce, edges):
    plan = RelationPlan(*random_edges(edges, 12, (9, 8), anywhere), 12, (9, 8))
    ids = torch.randint(20, (9,), device=anywhere)
    leaves = doubles(*(torch.randn(s, device=anywhere) for s in [(2, 20, 5), (12, 2), (edges,)]))

    def from_matrices(bases, comp, edge_weight):
        return relational_matmul(ids, plan, torch.tensordot(comp, bases, 1), edge_weight, reduce)

    grad = torch.randn(8, 5, device=anywhere)
    assert_close(
        with_gradients(lambda *rest: look_up_in_bases(ids, plan, *rest, reduce), leaves, grad),
        with_gradients(from_matrices, leaves, grad),
    )


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                stored = tensor.untyped_storage().nbytes() // tensor.itemsize
                self.elements = max(self.elements, stored)
        return result


def test_diagonals_make_no_row_for_a_pair(device):
    plan = RelationPlan(*random_edges(500, 50, (40, 40), device), 50, (40, 40))
    x, weight = doubles(
        torch.randn(40, 32, device=device), torch.randn(50, 32, 1, 1, device=device)
    )
    with LargestTensor() as largest:
        relational_matmul(x, plan, weight, None, "mean").sum().backward()
    assert largest.elements == weight.numel()


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_bases_are_never_combined_for_all_relations(device, reduce):
    plan = RelationPlan(*random_edges(150, 50, (100, 100), device), 50, (100, 100))
    bases, comp = doubles(torch.randn(2, 100, 8, device=device), torch.randn(50, 2, device=device))
    with LargestTensor() as largest:
        ids = torch.arange(100, device=device)
        look_up_in_bases(ids, plan, bases, comp, None, reduce).sum().backward()
    assert largest.elements == bases.numel()
