import pytest
import torch
from oracle import (
    Precision,
    doubles,
    loop_typed,
    poison_allocator,
    shuffled_types,
    with_gradients,
)

from pyg_lib.ops import TypePlan, typed_matmul

RAGGED = [129, 0, 1, 63, 65, 0, 700, 0]


def compare(precision, types, x, weight, bias):
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    grad = precision.randn(len(x), weight.size(2), device=x.device)
    expected = with_gradients(lambda x, *rest: loop_typed(x, types, *rest), doubles(*leaves), grad)
    poison_allocator(x.device)
    results = with_gradients(lambda x, *rest: typed_matmul(x, types, *rest), leaves, grad)
    for result, wanted in zip(results, expected, strict=True):
        precision.assert_close(result, wanted)


def compare_shapes(precision, device, sizes, k, m):
    shapes = (sum(sizes), k), (len(sizes), k, m), (len(sizes), m)
    operands = (precision.randn(*shape, device=device) for shape in shapes)
    compare(precision, shuffled_types(sizes, device), *operands)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "m"), [(3, 7), (32, 32), (50, 100), (64, 64), (128, 128), (136, 264), (1025, 33)]
)
def test_widths(anywhere, precision, k, m):
    compare_shapes(precision, anywhere, RAGGED, k, m)


@pytest.mark.parametrize(
    ("sizes", "k", "m"), [([0, 0], 4, 5), ([9, 8], 0, 5), ([9, 8], 4, 0), ([9], 5, 5)]
)
def test_empty_sides_and_a_single_type(anywhere, sizes, k, m):
    compare_shapes(Precision("float32"), anywhere, sizes, k, m)


def test_no_types(anywhere):
    x, weight = torch.ones(0, 4, device=anywhere), torch.ones(0, 4, 5, device=anywhere)
    assert typed_matmul(x, shuffled_types([], anywhere), weight).shape == (0, 5)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[30_000, 0, 5, 9_000], [3, 0, 40, 1] * 300])
def test_long_types_and_many_types(device, precision, sizes):
    compare_shapes(precision, device, sizes, 24, 40)


@pytest.mark.parametrize(("k", "m"), [(128, 128), (392, 520), (520, 328), (96, 192)])
def test_products_large_enough_for_every_kernel(cuda, precision, k, m):
    compare_shapes(precision, cuda, [45_000, 0, 3, 42_001, 1], k, m)


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_views(anywhere, precision, shift):
    x = precision.randn(sum(RAGGED), 48, device=anywhere)[:, shift : shift + 40]
    weight = precision.randn(len(RAGGED), 24, 40, device=anywhere).mT
    bias = precision.randn(24, len(RAGGED), device=anywhere).T
    types = shuffled_types(RAGGED, anywhere).repeat_interleave(2)[::2]
    compare(precision, types, x, weight, bias)
    compare(precision, types, x.detach().T.contiguous().T, weight, bias)


def test_the_gradient_of_a_sum(anywhere):
    types = shuffled_types(RAGGED, anywhere)
    x = torch.randn(len(types), 8, device=anywhere, dtype=torch.float64, requires_grad=True)
    weight = x.new_empty(len(RAGGED), 8, 6).normal_().requires_grad_()
    outs = typed_matmul(x, types, weight), loop_typed(x, types, weight)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), (x, weight)) for out in outs))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_a_plan_or_types_of_any_dtype_give_the_same_bits(anywhere, dtype):
    types = shuffled_types(RAGGED)
    x = torch.randn(len(types), 8, device=anywhere)
    weight = torch.randn(len(RAGGED), 8, 6, device=anywhere)
    expected = typed_matmul(x, types.to(anywhere), weight)
    narrow = types.to(dtype)
    for given in narrow, narrow.to(anywhere), TypePlan(narrow, len(RAGGED)).to(anywhere):
        assert torch.equal(typed_matmul(x, given, weight), expected)


def test_integers_on_the_cpu():
    types = shuffled_types([5, 0, 9])
    x, weight = torch.randint(9, (14, 3)), torch.randint(9, (3, 3, 2))
    assert torch.equal(typed_matmul(x, types, weight), loop_typed(x, types, weight))


def test_a_nan_stays_in_its_row_and_its_type(anywhere):
    types = shuffled_types([40, 50, 60], anywhere)
    x = torch.randn(150, 8, device=anywhere)
    x[0] = torch.nan
    weight = torch.randn(3, 8, 8, device=anywhere, requires_grad=True)
    out = typed_matmul(x, types, weight)
    out.sum().backward()
    assert out.isnan().any(1).nonzero().tolist() == [[0]]
    assert weight.grad.isnan().flatten(1).any(1).nonzero().tolist() == [[types[0]]]
