"""The ops on plans: made from any graph, from bad ids, or damaged on their way."""

import io
import math

import pytest
import torch
from agreement import assert_agrees, assert_matches
from hypothesis import given
from hypothesis import strategies as st
from oracle import loop_relational, loop_typed
from strategies import (
    INTEGERS,
    are_ids,
    are_offsets,
    corrupted,
    damaged,
    floats,
    indices,
    laid_out,
    on_reference,
    sizes,
    tensors,
    unless_refused,
)
from torch.testing import assert_close

from pyg_lib.ops import RelationPlan, TypePlan, assemble, relational_matmul, typed_matmul

pyg = torch.ops.pyg

integers = st.sampled_from(INTEGERS)
reductions = st.sampled_from(["sum", "mean"])
widths = sizes(4) | st.sampled_from([8, 17, 32])


class Graph:
    def __init__(self, data, device, dtype=torch.float64):
        self.data, self.device, self.dtype = data, device, dtype
        self.relations, *self.size = counts = data.draw(st.tuples(sizes(4), sizes(7), sizes(7)))
        self.edges = data.draw(sizes(12) | st.just(70)) if min(counts) else 0
        self.edge_type, *ends = (
            data.draw(indices((self.edges,), count, integers, device)) for count in counts
        )
        self.edge_index = data.draw(laid_out(torch.stack(ends), device))
        self.plan = RelationPlan(self.edge_index, self.edge_type, self.relations, self.size)

    def new(self, *shape):
        return self.data.draw(tensors(shape, self.dtype, self.device, whole=True))

    def operands(self):
        return self.new(self.size[0], 2), self.new(self.relations, 2, 3), self.new(self.edges)

    def edge_weight(self):
        return self.new(self.edges) if self.data.draw(st.booleans()) else None

    def weight(self, blocks):
        return self.new(self.relations, *blocks, *self.data.draw(st.tuples(widths, widths)))


def loop(x, edges, num_dst, weight, edge_weight, reduce):
    edge_index, edge_type = (ids.cpu().long() for ids in edges)
    if weight.dim() == 4:
        relations, blocks, k, m = weight.shape
        spaced = torch.einsum("rbkm,bc->rbkcm", weight, torch.eye(blocks, dtype=weight.dtype))
        weight = spaced.reshape(relations, blocks * k, blocks * m)
    return loop_relational(x, edge_index, edge_type, num_dst, weight, edge_weight, reduce)


def assert_multiplies(data, function, plan, operands, reduce):
    """As the edges that the plan lists."""
    assert_agrees(
        data,
        function,
        lambda x, *rest: loop(x, plan.edges(), plan.size[1], *rest, reduce),
        operands,
        scale=100,
    )


def assert_assembles(matrix, plan, weight, edge_weight, reduce, diagonal=False):
    (edge_index, edge_type), (num_src, num_dst) = plan.edges(), plan.size
    width = math.prod(weight.shape[1:-1])
    x = torch.randn(num_src, width, dtype=torch.float64)
    factors = torch.ones(plan.num_edges) if edge_weight is None else edge_weight.cpu()
    factors = factors.double() * ((edge_index[0] == edge_index[1]).cpu() | (not diagonal))
    expected = loop(x, (edge_index, edge_type), num_dst, weight.cpu().double(), factors, reduce)
    parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    dense = torch.sparse_compressed_tensor(
        *(part.cpu() for part in parts), matrix.shape, layout=matrix.layout, check_invariants=True
    ).to_dense()
    product = (dense.double() @ x.flatten()).to(weight.dtype)
    assert_matches(product, expected.flatten(), scale=expected.norm() + x.norm())


@given(st.data(), floats, reductions, st.sampled_from([(), (), (1,), (3,), "diagonal", "one-hot"]))
def test_relational_matmul(anywhere, data, dtype, reduce, blocks):
    graph = Graph(data, anywhere, dtype)
    edges, (num_src, num_dst) = (graph.edge_index, graph.edge_type), graph.size
    assert_close(graph.plan.edges(), [ids.long() for ids in edges])
    if blocks == "diagonal":
        weight = graph.new(graph.relations, data.draw(widths), 1, 1)
    else:
        weight = graph.weight(() if blocks == "one-hot" else blocks)
    edge_weight = graph.edge_weight()
    width = math.prod(weight.shape[1:-1])

    ids = rows = x = None
    if blocks == "one-hot" and width:
        ids = data.draw(indices((num_src,), width, integers, anywhere))
        rows = torch.eye(width, dtype=torch.float64)[ids.cpu().long()]
    else:
        x = graph.new(num_src, width)
    assert_agrees(
        data,
        lambda x, *rest: relational_matmul(ids if x is None else x, graph.plan, *rest, reduce),
        lambda x, *rest: loop(rows if x is None else x, edges, num_dst, *rest, reduce),
        [x, weight, edge_weight],
        roundings=3,  # Of each pair's sum, of its product, and of the result.
        # Terms may cancel, so this is about the norm of them all.
        scale=3 * math.sqrt(graph.edges * width * weight.size(-1)),
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@given(st.data(), reductions, st.sampled_from([(), (1,), (3,)]), st.booleans())
def test_assemble(anywhere, data, reduce, blocks, diagonal):
    graph = Graph(data, anywhere, data.draw(st.sampled_from([torch.float32, torch.float64])))
    arguments = graph.plan, graph.weight(blocks), graph.edge_weight(), reduce
    assert_assembles(assemble(*arguments, diagonal=diagonal), *arguments, diagonal)


@given(st.data(), st.booleans())
def test_corrupted_edges(anywhere, data, in_types):
    graph = Graph(data, anywhere)
    edge_index, edge_type = graph.edge_index, graph.edge_type
    if in_types:
        edge_type = data.draw(corrupted(edge_type, graph.relations))
    else:
        edge_index = data.draw(corrupted(edge_index, min(graph.size)))

    def registered(edge_index, edge_type, relations, size):
        return RelationPlan._of(pyg._find_pairs(edge_index, edge_type, relations, *size))

    for make in RelationPlan, registered:
        arguments = edge_index, edge_type, graph.relations, graph.size
        if plan := unless_refused("RelationPlan", make, *arguments):
            assert all(map(are_ids, (edge_type, *edge_index), (graph.relations, *graph.size)))
            assert_close(plan.edges(), (edge_index.long(), edge_type.long()))


@given(st.data())
def test_corrupted_one_hot_rows(anywhere, data):
    graph = Graph(data, anywhere)
    ids = data.draw(corrupted(data.draw(indices(graph.size[:1], 3, device=anywhere)), 3))
    weight = graph.new(graph.relations, 3, 2)
    out = unless_refused("relational_matmul", relational_matmul, ids, graph.plan, weight)
    if out is not None:
        assert are_ids(ids, 3)
        rows = torch.eye(3).to(weight)[ids.long()]
        assert_close(out, relational_matmul(rows, graph.plan, weight))


def reloaded(kind, vectors):
    file = io.BytesIO()
    torch.save(kind._of(vectors), file)
    file.seek(0)
    return torch.load(file)


def types_of(ptr, order):
    assert are_offsets(ptr, len(order))
    assert sorted(order.tolist()) == list(range(len(order)))
    return torch.repeat_interleave(ptr.diff().long())[order.argsort()].cpu()


@given(st.data())
def test_damaged_type_plans(anywhere, data):
    graph = Graph(data, anywhere)
    vectors = data.draw(damaged(TypePlan(graph.edge_type, graph.relations)._tensors))
    x, weight = graph.new(graph.edges, 2), graph.new(graph.relations, 2, 3)
    ops = [lambda: typed_matmul(x, reloaded(TypePlan, vectors), weight)]
    if len(vectors) == 2:
        ptr, order = vectors
        ops.append(lambda: pyg._typed_matmul(x, ptr, weight, None, order))
        for outer in pyg._typed_outer, pyg._typed_outer_and_sums:
            if (out := unless_refused("typed_matmul", outer, x, ptr, x, order)) is not None:
                members = types_of(ptr, order) == torch.arange(len(ptr) - 1)[:, None, None]
                products = out[0] if isinstance(out, tuple) else out
                assert_matches(products, x.cpu().T * members @ x.cpu())
    for op in ops:
        if (out := unless_refused(["TypePlan", "typed_matmul"], op)) is not None:
            assert_matches(out, loop_typed(x.cpu(), types_of(*vectors), weight.cpu()))


@pytest.mark.filterwarnings("ignore:Sparse")
@given(st.data(), reductions)
def test_damaged_relation_plans(anywhere, data, reduce):
    """Damage may leave the plan of another graph. All that it gives must then fit that one."""
    graph = Graph(data, anywhere)
    operands = _, weight, edge_weight = graph.operands()
    assemble(graph.plan, weight)  # What this keeps must not serve the damaged plan.
    vectors = data.draw(damaged(graph.plan._tensors))
    plan = RelationPlan._of(vectors)

    for op in (
        lambda x, *rest: relational_matmul(x, reloaded(RelationPlan, vectors), *rest, reduce),
        lambda x, *rest: pyg._relational_matmul(x, vectors, *rest, reduce),
    ):
        if unless_refused(["RelationPlan", "relational_matmul"], op, *operands) is not None:
            assert_multiplies(data, op, plan, operands, reduce)
    options = reduce == "mean", False, math.inf
    matrix = unless_refused("assemble", pyg._assemble, vectors, weight, edge_weight, *options)
    if matrix is not None:
        assert_assembles(matrix, plan, weight, edge_weight, reduce)


@pytest.mark.filterwarnings("ignore:Sparse")
@given(st.data(), st.lists(sizes(4), max_size=5), sizes(12), floats)
def test_assembly_of_weights_that_may_not_fit(anywhere, data, shape, edges, dtype):
    graph = Graph(data, anywhere, dtype)
    weight, edge_weight = graph.new(*shape), graph.new(edges)
    arguments = graph.plan._tensors, weight, edge_weight, False, False, math.inf
    if (matrix := unless_refused("assemble", pyg._assemble, *arguments)) is not None:
        assert (len(weight), edges) == (graph.relations, graph.edges)
        assert_assembles(matrix, graph.plan, weight, edge_weight, "sum")


@given(st.data())
def test_damaged_vectors_in_the_steps_of_relational_matmul(anywhere, data):
    graph = Graph(data, anywhere)
    (x, weight, edge_weight), vectors = graph.operands(), graph.plan._tensors
    sums, out = graph.new(graph.plan.num_pairs, 2), graph.new(graph.size[1], 3)
    by_edge = *data.draw(damaged(vectors[1:7], keep_count=True)), False
    by_pair = data.draw(damaged(vectors[7:], keep_count=True))
    for op, *arguments in [
        (pyg._sum_into_pairs, edge_weight, x, *by_edge),
        (pyg._sum_into_sources, edge_weight, sums, *by_edge),
        (pyg._dot_along_edges, x, sums, *by_edge),
        (pyg._matmul_into_destinations, weight, sums, *by_pair),
        (pyg._matmul_into_pairs, weight, out, *by_pair),
        (pyg._block_matmul, graph.new(graph.relations, 2, 1, 3), sums[..., None], *by_pair[::3]),
        (pyg._block_outer, sums[..., None], sums[..., None], *by_pair[::3]),
        (pyg._outer_into_relations, sums, out, *by_pair),
    ]:
        if (result := unless_refused("relational_matmul", op, *arguments)) is not None:
            assert_close(result, on_reference(op, *arguments))
