"""Softmax and the other functions of a group's floating-point values."""

import pytest
import torch
from torch.testing import assert_close

from pyg_lib import ops

NAN, INF = torch.nan, torch.inf


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_no_group_affects_another(anywhere, dtype, width):
    groups = [
        [1, -1],
        [-INF, 50],
        [],
        [-INF],
        [-INF, -INF],
        [NAN, 0],
        [-3e38, -3e38],
        [1e4, -1e4],
        [3],
        [NAN],
        [INF],
    ]
    groups.append([-INF] * 2000 + [7, 7])
    src = torch.tensor([5, *(x for group in groups for x in group), 5], dtype=dtype)
    ptr = torch.tensor([1, *map(len, groups)]).cumsum(0)
    tensors = [torch.tensor(group, dtype=dtype) for group in groups]
    softmaxes = [torch.zeros_like(t) if t.isneginf().all() else t.softmax(0) for t in tensors]
    expected = torch.cat([torch.zeros(1), *softmaxes, torch.zeros(1)]).to(anywhere, dtype)
    out = ops.softmax_csr(src[:, None].repeat(1, width).to(anywhere), ptr.to(anywhere))
    assert_close(out, expected[:, None].expand_as(out), equal_nan=True)


def test_small_shares_keep_their_precision(anywhere):
    src = torch.stack([torch.zeros(4096), torch.linspace(-80, 0, 4096)]).to(anywhere)
    out = ops.softmax_csr(src, torch.tensor([0, 2], device=anywhere))
    assert_close(out.double(), src.double().softmax(0), rtol=5e-7, atol=0)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmax_along_any_axis(anywhere, dim):
    src = torch.randn(6, 6, 6, device=anywhere).transpose(0, 2).requires_grad_()
    ptr = torch.tensor([0, 2, 2, 3, 6], device=anywhere, dtype=torch.int32)
    expected = torch.cat([part.softmax(dim) for part in src.split([2, 1, 3], dim)], dim)
    out, grad = ops.softmax_csr(src, ptr, dim), torch.randn(6, device=anywhere).expand(6, 6, 6)
    assert_close(out, expected)
    (wanted,) = torch.autograd.grad(expected, src, grad)
    assert_close(torch.autograd.grad(out, src, grad)[0], wanted)
    assert_close(torch.ops.pyg.softmax_csr_backward(out, grad, ptr, dim), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_functions_of_each_slot(anywhere, dtype):
    src = (torch.randn(40, 5, device=anywhere) * 3 + 200).to(dtype)
    index = torch.cat([torch.randint(3, (39,)), torch.tensor([4])]).to(anywhere)
    softmax, log_softmax = (
        ops.scatter_softmax(src, index, 0),
        ops.scatter_log_softmax(src, index, 0),
    )
    logsumexp = ops.scatter_logsumexp(src, index, 0)
    for slot in 0, 1, 2, 4:
        rows = src[index == slot].double()
        assert_close(softmax[index == slot], rows.softmax(0).to(dtype))
        assert_close(log_softmax[index == slot], rows.log_softmax(0).to(dtype))
        assert_close(logsumexp[slot], rows.logsumexp(0).to(dtype))
    assert not logsumexp[3].any()
    for unbiased in False, True:
        std = ops.scatter_std(src, index, 0, unbiased=unbiased)
        expected = torch.stack([src[index == s].double().std(0, unbiased) for s in range(3)])
        assert_close(std[:3], expected.to(dtype))
        assert not std[3:].any()


def test_logsumexp_leaves_only_empty_slots_alone(anywhere):
    src = torch.tensor([0.0, -INF, -INF, INF, NAN, 1], device=anywhere)
    index, out = torch.tensor([0, 0, 1, 2, 3, 3], device=anywhere), src.new_full((5,), 7)
    assert_close(
        ops.scatter_logsumexp(src, index), src.new_tensor([0, -INF, INF, NAN]), equal_nan=True
    )
    assert ops.scatter_logsumexp(src, index, out=out) is out
    assert_close(out, src.new_tensor([0, -INF, INF, NAN, 7]), equal_nan=True)


def test_std_adds_to_out_and_returns_a_new_tensor(anywhere):
    src, index = (
        torch.tensor([1.0, 3, 5], device=anywhere),
        torch.tensor([0, 0, 1], device=anywhere),
    )
    out = src.new_tensor([7, 4])
    assert ops.scatter_std(src, index, out=out).tolist() == [3, 2]
    assert out.tolist() == [9, 4]


def test_a_constant_slot_has_a_finite_gradient_of_its_std(anywhere):
    src = torch.tensor([2.0, 2, 5], device=anywhere, requires_grad=True)
    ops.scatter_std(src, torch.tensor([0, 0, 2], device=anywhere)).sum().backward()
    assert src.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_masked_entries_have_finite_gradients(anywhere, name):
    src = torch.tensor([-INF, -INF, -INF, 1, 2], device=anywhere, requires_grad=True)
    out = getattr(ops, f"scatter_{name}")(src, torch.tensor([0, 0, 1, 1, 1], device=anywhere))
    (grad,) = torch.autograd.grad(out[out.isfinite()].square().sum(), src)
    (expected,) = torch.autograd.grad(getattr(src[3:], name)(0).square().sum(), src)
    assert_close(grad, expected)


@pytest.mark.parametrize("width", [1, 8])
def test_std_of_values_far_from_zero(anywhere, width):
    src = torch.tensor([1e8, 1e8 + 8], device=anywhere).repeat(50)[:, None].repeat(1, width)
    index = torch.zeros(100, dtype=torch.int64, device=anywhere)
    assert_close(ops.scatter_std(src, index, 0)[0], src.double().std(0).float(), rtol=1e-3, atol=0)


def test_an_infinity_takes_the_gradient_of_logsumexp_from_large_values(anywhere):
    src = torch.tensor([INF, 1, 900], device=anywhere, requires_grad=True)
    out = ops.scatter_logsumexp(src, torch.tensor([0, 0, 0], device=anywhere))
    assert out.item() == INF
    assert torch.autograd.grad(out, src)[0][1:].tolist() == [0, 0]
