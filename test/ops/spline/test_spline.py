import itertools
import math

import pytest
import torch
from oracle import raises, with_gradients
from torch import Tensor
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_lib.ops import spline_basis, spline_weighting

PIECES = {
    1: lambda f: [1 - f, f],
    2: lambda f: [(1 - f) ** 2 / 2, 0.5 + f - f**2, f**2 / 2],
    3: lambda f: [
        (1 - f) ** 3 / 6,
        (4 - 6 * f**2 + 3 * f**3) / 6,
        (1 + 3 * f + 3 * f**2 - 3 * f**3) / 6,
        f**3 / 6,
    ],
}
SIZES, IS_OPEN = [5, 3, 4], [1, 0, 1]


def loop_basis(coordinates, degree):
    spans = [size - degree * is_open for size, is_open in zip(SIZES, IS_OPEN, strict=True)]
    for digits in itertools.product(range(degree + 1), repeat=len(SIZES)):
        value, index = 1.0, 0
        for axis, j in enumerate(reversed(digits)):
            fraction, whole = math.modf(coordinates[axis] * spans[axis])
            value *= PIECES[degree](fraction)[j]
            index += (int(whole) + j) % SIZES[axis] * math.prod(SIZES[:axis])
        yield value, index


def gathered_weighting(x, weight, basis, index):
    return torch.einsum("ei,esio,es->eo", x, weight[index.long()], basis)


def spline(device):
    return torch.tensor(SIZES, device=device), torch.tensor(IS_OPEN, device=device).byte()


def operands(device, edges=40, inputs=5, outputs=7, products=4):
    shapes = (edges, inputs), (12, inputs, outputs), (edges, products)
    leaves = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    return [leaf.requires_grad_() for leaf in leaves], torch.randint(12, shapes[2], device=device)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_basis_values(device, degree):
    pseudo = torch.rand(3, 20, dtype=torch.float64, device=device).T
    pseudo[0], pseudo[1] = 0, 1
    basis, index = spline_basis(pseudo, *spline(device), degree)
    expected = pseudo.new_tensor([list(loop_basis(row, degree)) for row in pseudo.tolist()])
    assert_close(basis, expected[..., 0])
    assert_close(index, expected[..., 1].long())
    assert basis.is_contiguous()
    assert index.is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_coordinates_are_rounded_once(device, dtype):
    pseudo, (sizes, is_open) = torch.rand(50, 3, device=device).to(dtype), spline(device)
    basis, index = spline_basis(pseudo.float(), sizes, is_open, 2)
    found = spline_basis(pseudo, sizes.int(), is_open.bool(), 2)
    assert_close(found, (basis.to(dtype), index), rtol=0, atol=0)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_basis_derivatives(device, degree):
    pseudo = torch.rand(3, 3, dtype=torch.float64, device=device, requires_grad=True)

    def basis(pseudo):
        return spline_basis(pseudo, *spline(device), degree)[0]

    assert gradcheck(basis, pseudo, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(basis, pseudo, fast_mode=True)
    grad = torch.randn_like(basis(pseudo))
    found = torch.ops.pyg.spline_basis_backward(grad, pseudo, *spline(device), degree)
    assert_close(found, *torch.autograd.grad(basis(pseudo), pseudo, grad))


def test_basis_of_no_edges(device):
    basis, index = spline_basis(torch.empty(0, 3, device=device), *spline(device))
    assert basis.shape == index.shape == (0, 8)


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"inputs": 1},
        {"edges": 0},
        {"edges": 0, "inputs": 1},
        {"inputs": 0},
        {"outputs": 0},
        {"products": 0},
    ],
    ids=str,
)
def test_weighting_and_its_backward_ops(anywhere, sizes):
    (x, weight, basis), index = operands(anywhere, **sizes)
    expected = gathered_weighting(x, weight, basis, index)
    grad = torch.randn_like(expected)
    grads = torch.autograd.grad(expected, (x, weight, basis), grad)

    out = spline_weighting(x, weight, basis, index)
    assert_close(out, expected)
    assert_close(torch.autograd.grad(out, (x, weight, basis), grad), grads)
    ops = torch.ops.pyg
    assert_close(ops.spline_weighting_backward_x(grad, weight, basis, index), grads[0])
    assert_close(ops.spline_weighting_backward_weight(grad, x, basis, index, 12), grads[1])
    assert_close(ops.spline_weighting_backward_basis(grad, x, weight, index), grads[2])


@pytest.mark.parametrize("inputs", [1, 2, 8])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("place", ["unused matrix", "matrix", "x", "basis", "grad"])
def test_nan_and_infinity_reach_only_what_uses_them(anywhere, place, value, inputs):
    (x, weight, basis), index = operands(anywhere, inputs=inputs, outputs=32)
    index, grad = index % 11, torch.randn(len(x), 32, dtype=x.dtype, device=anywhere)
    spoilt = {"unused matrix": weight[11], "matrix": weight[int(index[0, 0])]}
    spoilt |= {"x": x[0], "basis": basis[0], "grad": grad[0]}
    spoilt[place].detach().view(-1)[0] = value
    found, expected = (
        with_gradients(lambda *leaves, f=f: f(*leaves, index), (x, weight, basis), grad)
        for f in (spline_weighting, gathered_weighting)
    )
    assert any(not each.isfinite().all() for each in found) == (place != "unused matrix")
    assert_close(*([each.nan_to_num(9, 9, 9) for each in all_] for all_ in (found, expected)))


def test_weighting_takes_any_strides_and_int32(anywhere):
    leaves, index = operands(anywhere)
    strided = [t.mT.contiguous().mT for t in (*leaves, index.int())]
    assert_close(spline_weighting(*strided), gathered_weighting(*leaves, index))


@pytest.mark.parametrize("inputs", [1, 3])
def test_weighting_derivatives(device, inputs):
    leaves, index = operands(device, edges=4, inputs=inputs, outputs=6)

    def weighting(*leaves):
        return spline_weighting(*leaves, index)

    assert gradcheck(weighting, leaves, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(weighting, leaves, fast_mode=True)


def test_weighting_follows_autocast(device):
    leaves, index = operands(device)
    leaves = [leaf.sign().float() for leaf in leaves]  # Small integers are exact in bfloat16.
    with torch.autocast(device.type, torch.bfloat16):
        out = spline_weighting(*leaves, index)
    assert_close(out, gathered_weighting(*leaves, index).bfloat16(), rtol=0, atol=0)


class Layer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.sizes, self.is_open = spline(device)

    def forward(self, pseudo: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        basis, index = spline_basis(pseudo, self.sizes, self.is_open, 2)
        return spline_weighting(x, weight, basis, index)


def layer_inputs(edges, device, width=8):
    shapes = (edges, 3), (edges, width), (60, width, 5)
    return tuple(torch.rand(shape, device=device).double().requires_grad_() for shape in shapes)


def export(layer, width):
    edges = {0: torch.export.Dim.DYNAMIC}
    inputs = layer_inputs(6, layer.sizes.device, width)
    return torch.export.export(layer, inputs, dynamic_shapes=(edges, edges, None)).module()


def compile_whole(layer, _):
    return torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")


def script(layer, _):
    return torch.jit.script(layer)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("transform", [script, compile_whole, export])
@pytest.mark.slow
def test_tracers(device, transform, width):
    layer = Layer(device)
    traced = transform(layer, width)
    for edges in 7, 11:
        inputs = layer_inputs(edges, device, width)
        grad = torch.randn(edges, 5, dtype=torch.float64, device=device)
        assert_close(with_gradients(traced, inputs, grad), with_gradients(layer, inputs, grad))


def test_vmap_and_inference_mode(device):
    layer, batch = Layer(device), [layer_inputs(5, device) for _ in range(2)]
    expected = torch.stack([layer(*inputs) for inputs in batch])
    assert_close(torch.vmap(layer)(*map(torch.stack, zip(*batch, strict=True))), expected)
    with torch.inference_mode():
        assert_close(layer(*batch[0]), expected[0])


def test_basis_errors(device):
    pseudo, (sizes, is_open) = torch.rand(4, 3, device=device), spline(device)
    for value in -0.5, 1.5, math.nan:
        with raises(f"spline_basis: 'pseudo' must lie in [0, 1], but it holds {value}"):
            spline_basis(torch.cat([pseudo, pseudo.new_full((1, 3), value)]), sizes, is_open)
    with raises("spline_basis: 'degree' must be 1, 2 or 3, but it is 4"):
        spline_basis(pseudo, sizes, is_open, 4)
    with raises("'kernel_size' must have shape [axes] with axes = 3, but it has shape [2]"):
        spline_basis(pseudo, sizes[:2], is_open)
    with raises("at least 'degree' (3) on an open axis, but it is [3, 1, 2]"):
        spline_basis(pseudo, sizes - 2, is_open, 3)
    with raises("'kernel_size' must give fewer than 2**63 control points"):
        spline_basis(pseudo, sizes.long() << 21, is_open)
    with raises("'kernel_size' must give at most 2**24 spans on an axis"):
        spline_basis(pseudo[:, :1].float(), sizes[:1] + 2**24, is_open[:1])
    with raises("'grad_basis' must have shape [edges, products] with products = 8"):
        torch.ops.pyg.spline_basis_backward(pseudo, pseudo, sizes, is_open)


def test_weighting_errors():
    (x, weight, basis), index = operands("cpu")
    with raises("spline_weighting: 'weight' must have shape [kernel_size, in, out] with in = 4"):
        spline_weighting(x[:, :4], weight, basis, index)
    with raises("'weight_index' must have shape [edges, products] with products = 4"):
        spline_weighting(x, weight, basis, index[:, :2])
    with raises("'basis' must have the dtype and device of 'x'"):
        spline_weighting(x, weight, basis.float(), index)
    index[0, 1] = 12
    for width in 1, 5:
        with raises("spline_weighting: 'weight_index' must lie in [0, 12), but weight_index[1] is"):
            spline_weighting(x[:, :width], weight[:, :width], basis, index)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_basis_is_the_same_with_and_without_gradients(device, dtype, degree):
    pseudo = torch.rand(3, 500, device=device).to(dtype).T
    pseudo[:11] = torch.linspace(0, 1, 11).unsqueeze(1)
    spline = torch.tensor([5, 8, 13], device=device), torch.tensor([1, 0, 1], device=device).bool()
    fixed = torch.ops.pyg.spline_basis(pseudo, *spline, degree)
    torch.testing.assert_close(
        fixed, torch.ops.pyg.spline_basis(pseudo.requires_grad_(), *spline, degree)
    )
    assert fixed[0].min() >= 0
