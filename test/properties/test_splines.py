"""The spline ops against their definitions."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import with_gradients
from outcomes import damage, integer_dtypes, outcomes, whole_and_damaged
from samples import listed
from strategies import are_ids, floats, generators, indices, laid_out, sizes, tensors
from torch.testing import assert_close

from pyg_lib.ops import spline_basis, spline_weighting

pytestmark = pytest.mark.slow

ops = torch.ops.pyg


def cardinal_spline(x, degree):
    """By the recursion of Cox and de Boor."""
    if degree == 0:
        return float(0 <= x < 1)
    rising, falling = cardinal_spline(x, degree - 1), cardinal_spline(x - 1, degree - 1)
    return (x * rising + (degree + 1 - x) * falling) / degree


def products(row, kernel_size, is_open, degree):
    """Each product of splines that reaches a row, and its control point."""
    for digits in itertools.product(range(degree + 1), repeat=len(row)):
        value, index, stride = 1.0, 0, 1
        for x, size, opened, digit in zip(row, kernel_size, is_open, digits[::-1], strict=True):
            fraction, span = math.modf(x * (size - degree * bool(opened)))
            value *= cardinal_spline(fraction + degree - digit, degree)
            index, stride = index + (int(span) + digit) % size * stride, stride * size
        yield value, index


@whole_and_damaged
@given(st.data(), sizes(4), sizes(3, least=1), sizes(3, least=1), floats)
def test_basis(device, is_damaged, data, edges, axes, degree, dtype):
    # The ends and the middle are exact with any number of spans, and eighths with few.
    steps = 2 if is_damaged else 8
    pseudo = torch.randint(steps + 1, (edges, axes), generator=data.draw(generators)) / steps
    pseudo = data.draw(laid_out(pseudo.to(dtype), device))
    spline = [data.draw(indices([axes], count, integer_dtypes(9), device)) for count in (6, 2)]
    spline[0] += degree
    if is_damaged:
        damage(data.draw, spline, degree)
    for basis, index in outcomes("spline_basis", is_damaged, spline_basis, pseudo, *spline, degree):
        kernel_size, is_open = listed(spline[0]), spline[1].tolist()
        expected = [list(products(row, kernel_size, is_open, degree)) for row in pseudo.tolist()]
        assert basis.shape == index.shape == (edges, (degree + 1) ** axes)
        assert index.tolist() == [[point for _, point in row] for row in expected]
        values = torch.tensor([value for row in expected for value, _ in row], dtype=torch.float64)
        assert_close(basis.flatten(), values.to(pseudo))


@given(st.data(), sizes(4), sizes(3, least=1), sizes(3, least=1))
def test_basis_backward(device, data, edges, axes, degree):
    pseudo = torch.rand(edges, axes, dtype=torch.float64, generator=data.draw(generators))
    pseudo = data.draw(laid_out(pseudo, device)).requires_grad_()
    kernel_size, is_open = (data.draw(indices([axes], count, device=device)) for count in (6, 2))
    spline = kernel_size + degree, is_open, degree
    grad = data.draw(tensors((edges, (degree + 1) ** axes), torch.float64, device))
    _, expected = with_gradients(lambda at: spline_basis(at, *spline)[0], [pseudo], grad)
    assert_close(ops.spline_basis_backward(grad, pseudo, *spline), expected)


@pytest.mark.parametrize(("edges", "axes"), [(0, 64), (1, 41), (2**10, 31)])
def test_more_products_than_any_memory_holds(device, edges, axes):
    pseudo, ones = torch.zeros(edges, axes, device=device), torch.ones(axes, device=device).long()
    assert outcomes("spline_basis", True, spline_basis, pseudo, ones, ones) == []


def weighting_and_gradients(x, weight, basis, index, grad):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight, basis)]
    return with_gradients(lambda *leaves: spline_weighting(*leaves, index), leaves, grad)


@whole_and_damaged
@given(st.data(), sizes(6), sizes(4), sizes(9), *[st.sampled_from([3, 1, 0, 8])] * 2, floats)
def test_weighting(device, is_damaged, data, edges, terms, matrices, inputs, outputs, dtype):
    edges = edges if matrices else 0
    shapes = (edges, inputs), (matrices, inputs, outputs), (edges, terms), (edges, outputs)
    # Sums of a few signs are exact, even in bfloat16.
    x, weight, basis, grad = (
        data.draw(tensors(shape, dtype, device, whole=True)).clamp_(-1, 1) for shape in shapes
    )
    arguments = [data.draw(indices((edges, terms), matrices, integer_dtypes(9), device))]
    if is_damaged:
        damage(data.draw, arguments, matrices)
    (index,) = arguments

    def expected():
        assert index.shape == basis.shape
        assert are_ids(index, matrices)
        leaves = [tensor.double().requires_grad_() for tensor in (x, weight, basis)]
        results = with_gradients(
            lambda x, w, b: torch.einsum("ei,esio,es->eo", x, w[index.long()], b), leaves, grad
        )
        return [result.to(dtype) for result in results]

    operands = x, weight, basis, index, grad
    for results in outcomes("spline_weighting", is_damaged, weighting_and_gradients, *operands):
        assert_close(results, expected(), rtol=0, atol=0)
    gradients = {
        "x": (grad, weight, basis, index),
        "weight": (grad, x, basis, index, matrices),
        "basis": (grad, x, weight, index),
    }
    for number, (name, operands) in enumerate(gradients.items(), 1):
        op = f"spline_weighting_backward_{name}"
        for result in outcomes(op, is_damaged, getattr(ops, op), *operands):
            if name != "basis" or index.shape == basis.shape:
                assert_close(result, expected()[number], rtol=0, atol=0)
