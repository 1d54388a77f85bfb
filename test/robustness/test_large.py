"""Tensors of more than 2³¹ elements, and the limits that remain."""

import os

import pytest
import torch
from oracle import offsets, raises

from pyg_lib import ops

ROWS, WIDTH = 2**24 + 2, 128  # The last row starts past element 2³¹.


@pytest.fixture
def x(device):
    """Zeros, but for a last row of ones."""
    if device.type == "cpu" and not os.environ.get("PYG_LIB_TEST_LARGE"):
        pytest.skip("needs 20 GiB, and PYG_LIB_TEST_LARGE=1 to say so")
    if device.type == "cuda" and torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    x = torch.zeros(ROWS, WIDTH, device=device, dtype=torch.bfloat16)
    x[-1] = 1
    return x


def is_only_last(out, value):
    flat = out.flatten(0, -2)
    lowest, highest = flat[: -len(value)].aminmax()
    return lowest == highest == 0 and torch.equal(flat[-len(value) :], value)


def test_products(x):
    ptr, ones = offsets([5, ROWS - 5], x.device), x.new_ones(2, WIDTH, WIDTH)
    types, row = torch.arange(ROWS, device=x.device) % 2, x[-1:] * WIDTH
    assert is_only_last(ops.segment_matmul(x, ptr, ones), row)
    assert is_only_last(ops.typed_matmul(x, types, ones), row)
    assert is_only_last(ops.segment_outer(x, ptr, x), ones[0])
    assert is_only_last(ops.segment_syrk(x, ptr), ones[0])
    if x.is_cuda:  # On the CPU these are torch's own products.
        assert is_only_last(ops.grouped_matmul([x], [ones[0]])[0], row)
        stack = x[2:].view(-1, WIDTH, WIDTH)
        assert is_only_last(ops.batched_syrk(stack.mT), ones[0])


def test_relational_matmul(x):
    edge_index = torch.tensor([[0, ROWS - 1], [1, ROWS - 1]], device=x.device)
    plan = ops.RelationPlan(edge_index, edge_index[0] * 0, 1, (ROWS, ROWS))
    assert is_only_last(ops.relational_matmul(x, plan, x.new_ones(1, WIDTH, WIDTH)), x[-1:] * WIDTH)


def test_reductions(x):
    ptr, each = offsets([ROWS - 2**10, 2**10], x.device), torch.arange(ROWS + 1, device=x.device)
    assert is_only_last(ops.segment_sum_csr(x, ptr), x[-1:])
    assert is_only_last(ops.segment_sum_csr(x, each), x[-1:])
    assert is_only_last(ops.gather_csr(x, each), x[-1:])
    values, arg = ops.scatter_max(x, each[:-1] % 2, 0)
    assert is_only_last(values, x[-1:])
    assert arg[1].tolist() == [ROWS - 1] * WIDTH
    x[-1] = 100
    shares = ops.softmax_csr(x, ptr)
    assert shares[-1].tolist() == [1] * WIDTH
    assert shares[:-1].max() < 1e-7


def test_rows_far_apart(device):
    """The addresses of a large tensor, without its cost: only the pages of its rows are touched."""
    near = torch.randn(18, 8, device=device, dtype=torch.bfloat16)
    far = torch.empty_strided(near.shape, (2**27, 1), device=device, dtype=near.dtype).copy_(near)
    ptr, index = offsets([3, 15], device), torch.arange(18, device=device) % 2
    weight = near[:16].view(2, 8, 8)
    for op in (
        lambda x: ops.segment_matmul(x, ptr, weight),
        lambda x: ops.typed_matmul(x, index, weight),
        lambda x: ops.segment_outer(x, ptr, x),
        lambda x: ops.segment_syrk(x, ptr),
        lambda x: ops.segment_sum_csr(x, ptr),
        lambda x: ops.softmax_csr(x, ptr),
        lambda x: ops.scatter_max(x, index, 0)[0],
        lambda x: ops.knn(x, x, 3),
    ):
        assert torch.equal(op(far), op(near))


def test_what_a_plan_cannot_count_is_refused_at_once(device):
    zeros = torch.zeros((), dtype=torch.int64, device=device)
    with raises("TypePlan: 'len(types)' must lie in [0, 2**31 - 1), but it is 2147483648"):
        ops.TypePlan(zeros.expand(2**31), 1)
    with raises("TypePlan: 'num_types' must lie in [0, 2**31 - 1)"):
        ops.TypePlan(zeros.expand(1), 2**31)
    with raises("must lie in [0, 2**31 - 1)"):
        ops.RelationPlan(zeros.expand(2, 2**31), zeros.expand(2**31), 1, (1, 1))
    with raises("must lie in [0, 2**31 - 1)"):
        ops.RelationPlan(zeros.expand(2, 1), zeros.expand(1), 1, (1, 2**31))


def test_a_width_past_the_kernels_is_refused(cuda):
    x, ptr = torch.empty(0, 2**28, device=cuda), offsets([0], cuda)
    with raises("widths and numbers of types must be below 268435456, but one is 268435456"):
        ops.segment_matmul(x, ptr, x.new_empty(1, 2**28, 0))
