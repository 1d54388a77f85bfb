"""The products over sorted rows, typed rows and lists, against loops in float64."""

import torch
from agreement import assert_agrees, assert_matches
from hypothesis import given
from hypothesis import strategies as st
from oracle import loop_matmul, loop_typed
from strategies import (
    FLOATS,
    INTEGERS,
    are_ids,
    are_offsets,
    corrupted,
    floats,
    indices,
    pointers,
    sizes,
    tensors,
    unless_refused,
)

from pyg_lib import ops

pyg = torch.ops.pyg

# On both sides of the kernels' vectors and tiles.
widths = sizes(5) | st.sampled_from([8, 16, 17, 33, 64, 72, 129])
heights = sizes(9) | st.sampled_from([31, 65, 130, 300])


class Operands:
    """Small integers, so that every sum is exact and only a 16-bit result is rounded."""

    def __init__(self, data, device):
        self.data, self.device = data, device
        self.dtype = data.draw(st.sampled_from(FLOATS + INTEGERS[:2] * (device.type == "cpu")))
        self.types, self.k, self.m = data.draw(st.tuples(sizes(5), widths, widths))
        self.rows = data.draw(heights) if self.types else 0

    def __call__(self, *shape):
        return self.data.draw(tensors(shape, self.dtype, self.device, whole=True))

    def maybe(self, *shape):
        return self(*shape) if self.data.draw(st.booleans()) else None

    def ptr(self):
        where = self.data.draw(st.sampled_from([self.device, "cpu"]))
        return self.data.draw(pointers(self.rows, self.types, device=where))

    def ids(self):
        where = self.data.draw(st.sampled_from([self.device, "cpu"]))
        return self.data.draw(indices((self.rows,), self.types, st.sampled_from(INTEGERS), where))


def outer(a, ptr, b):
    members = torch.arange(len(ptr) - 1).repeat_interleave(ptr.cpu().diff().long())
    return a.T * (members == torch.arange(len(ptr) - 1)[:, None, None]) @ b


def typed(x, types, weight, bias=None):
    return loop_typed(x, types.cpu().long(), weight, bias)


def doubles(*tensors):
    return [t if t is None else t.cpu().double() for t in tensors]


@given(st.data())
def test_segment_matmul(anywhere, data):
    new = Operands(data, anywhere)
    ptr = new.ptr()
    assert_agrees(
        data,
        lambda x, *rest: ops.segment_matmul(x, ptr, *rest),
        lambda x, *rest: loop_matmul(x, ptr, *rest),
        [new(new.rows, new.k), new(new.types, new.k, new.m), new.maybe(new.types, new.m)],
    )


@given(st.data())
def test_segment_outer(anywhere, data):
    new = Operands(data, anywhere)
    ptr, operands = new.ptr(), [new(new.rows, new.k), new(new.rows, new.m)]
    assert_agrees(
        data, lambda a, b: ops.segment_outer(a, ptr, b), lambda a, b: outer(a, ptr, b), operands
    )


@given(st.data())
def test_segment_syrk(anywhere, data):
    new = Operands(data, anywhere)
    ptr, x = new.ptr(), new(new.rows, new.k)
    assert_agrees(data, lambda x: ops.segment_syrk(x, ptr), lambda x: outer(x, ptr, x), [x])


@given(st.data(), floats, st.sampled_from([1, -2, 0.5, 0]), st.sampled_from([1, -2, 0.5, 0]))
def test_batched_syrk(anywhere, data, dtype, alpha, beta):
    def oracle(a, c):
        return alpha * a @ a.mT + (0 if c is None else beta * (c.triu() + c.triu(1).mT))

    new = Operands(data, anywhere)
    new.dtype = dtype
    operands = [new(new.types, new.m, new.k), new.maybe(new.types, new.m, new.m)]
    assert_agrees(data, lambda a, c: ops.batched_syrk(a, c, alpha, beta), oracle, operands)


@given(st.data(), st.booleans())
def test_typed_matmul(anywhere, data, is_planned):
    new = Operands(data, anywhere)
    ids = new.ids()
    types = ops.TypePlan(ids, new.types).to(anywhere) if is_planned else ids
    assert_agrees(
        data,
        lambda x, *rest: ops.typed_matmul(x, types, *rest),
        lambda x, *rest: typed(x, ids, *rest),
        [new(new.rows, new.k), new(new.types, new.k, new.m), new.maybe(new.types, new.m)],
    )


@given(st.data(), st.lists(st.tuples(heights, widths, widths), min_size=1, max_size=4))
def test_grouped_matmul(anywhere, data, shapes):
    def joined(multiply):
        def function(*flat):
            inputs, others, biases = (list(flat[i::3]) for i in range(3))
            outs = multiply(inputs, others, None if biases[0] is None else biases)
            assert [out.shape for out in outs] == [(n, m) for n, _, m in shapes]
            return torch.cat([out.flatten() for out in outs])

        return function

    def oracle(inputs, others, biases):
        return [x @ others[i] + (biases[i] if biases else 0) for i, x in enumerate(inputs)]

    new, bias = Operands(data, anywhere), data.draw(st.sampled_from([None, "row", "column"]))
    operands = []
    for n, k, m in shapes:
        operands += new(n, k), new(k, m), bias and (new(m) if bias == "row" else new(n, 1))
    # A bias that the kernel cannot add is rounded apart.
    roundings = 2 if bias == "column" else 1
    assert_agrees(data, joined(ops.grouped_matmul), joined(oracle), operands, roundings)


@given(st.data())
def test_corrupted_offsets(anywhere, data):
    new = Operands(data, anywhere)
    a, b, weight = new(new.rows, new.k), new(new.rows, new.m), new(new.types, new.k, new.m)
    ptr = data.draw(corrupted(new.ptr(), new.rows))
    for name, op, oracle, rest in [
        ("segment_matmul", ops.segment_matmul, loop_matmul, [weight]),
        ("segment_matmul", pyg.segment_matmul, loop_matmul, [weight]),
        ("segment_matmul", pyg._segment_matmul, loop_matmul, [weight, None]),
        ("segment_outer", ops.segment_outer, outer, [b]),
        ("segment_outer", pyg.segment_outer, outer, [b]),
        ("segment_outer", lambda *given: pyg._segment_outer_and_sums(*given)[0], outer, [b]),
        ("segment_syrk", ops.segment_syrk, lambda x, ptr: outer(x, ptr, x), []),
        ("segment_syrk", pyg.segment_syrk, lambda x, ptr: outer(x, ptr, x), []),
    ]:
        if (out := unless_refused(name, op, a, ptr, *rest)) is not None:
            assert are_offsets(ptr, new.rows)
            assert_matches(out, oracle(*doubles(a), ptr, *doubles(*rest)))


@given(st.data())
def test_corrupted_types(anywhere, data):
    new = Operands(data, anywhere)
    x, weight = new(new.rows, new.k), new(new.types, new.k, new.m)
    types = data.draw(corrupted(new.ids(), new.types))

    def planned(x, types, weight):
        return ops.typed_matmul(x, ops.TypePlan(types, new.types).to(anywhere), weight)

    def in_steps(x, types, weight):
        ptr, order = pyg._sort_types("TypePlan", types, new.types)
        return pyg._typed_matmul(x, ptr.to(anywhere), weight, None, order.to(anywhere))

    for op in ops.typed_matmul, pyg.typed_matmul, planned, in_steps:
        if (out := unless_refused(["typed_matmul", "TypePlan"], op, x, types, weight)) is not None:
            assert are_ids(types, new.types)
            assert_matches(out, typed(*doubles(x), types, *doubles(weight)))


@given(st.data(), st.lists(st.lists(sizes(2), min_size=1, max_size=3), max_size=5), sizes(3))
def test_lists_that_may_not_fit(anywhere, data, shapes, cut):
    new = Operands(data, anywhere)
    matrices = [new(*shape) for shape in shapes]
    left, right = matrices[:cut], matrices[cut:]
    for op, oracle, rest in [
        (ops.grouped_matmul, torch.mm, []),
        (pyg._grouped_matmul, torch.mm, [[]]),
        (pyg._grouped_outer, lambda a, b: a.T.mm(b), [False, False]),
    ]:
        if matrices and (outs := unless_refused("grouped_matmul", op, left, right, *rest)):
            for out, *pair in zip(outs, left, right, strict=True):
                assert_matches(out, oracle(*doubles(*pair)))
