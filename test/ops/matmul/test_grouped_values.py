"""Values and gradients of grouped_matmul against a loop in float64."""

import random
from functools import partial

import pytest
import torch
from oracle import Precision, doubles, poison_allocator

from pyg_lib.ops import grouped_matmul

SHAPES = [
    (130, 64, 64), (40, 3, 7), (0, 16, 8), (4, 16, 8), (3000, 100, 50), (33, 0, 24), (17, 8, 0),
    (257, 136, 264), (64, 1025, 17), (1, 32, 32),
]  # fmt: skip


def check_all(precision, device, shapes, transposed, with_bias):
    xs = [precision.randn(n, k, device=device) for n, k, _ in shapes]
    weights = [precision.randn(k, m, device=device) for _, k, m in shapes]
    weights = [w.T.contiguous().T if transposed(i) else w for i, w in enumerate(weights)]
    biases = [precision.randn(m, device=device) for *_, m in shapes if with_bias]
    grads = [precision.randn(n, m, device=device) for n, _, m in shapes]
    check(precision, partial(grouped_matmul, biases=biases or None), xs, weights, biases, grads)


def check(precision, function, xs, weights, biases, grads):
    """`function` takes `xs` and `weights`, and adds `biases` itself."""
    leaves = [tensor.requires_grad_() for tensor in xs + weights + biases]
    poison_allocator(xs[0].device)
    outs = function(xs, weights)

    exact, count = doubles(*leaves), len(xs)
    expected = [
        exact[i] @ exact[count + i] + (exact[2 * count + i] if biases else 0) for i in range(count)
    ]
    actual = *outs, *torch.autograd.grad(outs, leaves, grads)
    wanted = *expected, *torch.autograd.grad(expected, exact, [grad.double() for grad in grads])
    for tensor, reference in zip(actual, wanted, strict=True):
        precision.assert_close(tensor, reference)


@pytest.mark.slow
@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("layout", ["plain", "transposed", "mixed"])
def test_pairs_of_all_kinds(anywhere, precision, layout, with_bias):
    transposed = {"plain": lambda _: False, "transposed": lambda _: True, "mixed": lambda i: i % 2}
    check_all(precision, anywhere, SHAPES, transposed[layout], with_bias)


def test_more_pairs_than_one_launch_takes(cuda, precision):
    draw = random.Random(0)
    shapes = [(draw.randrange(900), *draw.choices([24, 32, 64], k=2)) for _ in range(150)]
    check_all(precision, cuda, shapes, lambda _: True, with_bias=True)


def test_long_pairs_among_short_ones(cuda, precision):
    shapes = [(300_000, 100, 64), (5, 16, 16), (40_000, 512, 512), (900, 64, 64)]
    check_all(precision, cuda, shapes, lambda _: True, with_bias=True)


def test_strided_operands(anywhere):
    x = torch.randn(41, 67, device=anywhere)
    xs = [x[:, 1:33], x[::2, :64:2], x.T[:32].T, x[:32].T, x[:1, :32].expand(9, 32)]
    weight, bias = x[:32, 3:51:2], x[0, :48:2]
    for out, rows in zip(grouped_matmul(xs, [weight] * 5, [bias] * 5), xs, strict=True):
        Precision("float32").assert_close(out, rows.double() @ weight.double() + bias.double())


@pytest.mark.parametrize("shape", [(), (1,), (1, 4), (5, 1), (5, 4), (2, 5, 4)])
def test_a_bias_broadcasts(anywhere, shape):
    x, weight, bias = (torch.randn(s, device=anywhere) for s in ((5, 3), (3, 4), shape))
    torch.testing.assert_close(grouped_matmul([x], [weight], [bias])[0], x @ weight + bias)


def test_only_used_pairs_get_gradients(device):
    xs = [torch.randn(4, 3, device=device, requires_grad=i != 1) for i in range(3)]
    weights = [torch.randn(3, 2, device=device, requires_grad=i != 0) for i in range(3)]
    biases = [torch.randn(2, device=device, requires_grad=True) for _ in range(3)]
    outs = grouped_matmul(xs, weights, biases)
    outs[0].mul_(2)  # Each result can be changed in place.
    (outs[0].sum() + outs[1].sum()).backward()
    assert [t.grad is not None for t in xs + weights] == [True, False, False, False, True, False]
    torch.testing.assert_close(xs[0].grad, 2 * weights[0].sum(1).expand(4, 3))
    torch.testing.assert_close(weights[1].grad, xs[1].sum(0).unsqueeze(1).expand(3, 2))
    assert [bias.grad.tolist() for bias in biases[:2]] == [[8, 8], [4, 4]]
    assert biases[2].grad is None


def test_no_pairs():
    assert grouped_matmul([], []) == []


@pytest.mark.parametrize("function", [grouped_matmul, torch.ops.pyg.grouped_matmul])
def test_strided_vectors(device, precision, function):
    a, b = precision.randn(2, 136, 136, device=device)
    xs, weights = [a.T[:1].detach(), a.detach()], [b.detach(), b[:, :1].detach()]
    check(precision, function, xs, weights, [], [b.T[:1], a[:, :1]])
