from unittest import mock

import numpy as np
import pytest
import torch
import torch_geometric.nn as stock
from torch.nn.modules import module as all_modules
from torch.nn.utils import prune

from pyg_lib import nn
from pyg_lib.nn import linear
from pyg_lib.ops import TypePlan

pytestmark = pytest.mark.usefixtures("grouped_on_the_cpu")

WIDTHS = {f"type{i}": 3 + i for i in range(12)}


@pytest.mark.parametrize("bias", [False, True])
def test_hetero_linear(as_the_loop, device, features, bias):
    x, types = features(200, 12), torch.randint(6, (200,), device=device)
    layer = stock.HeteroLinear(12, 20, num_types=7, bias=bias).to(device)
    as_the_loop(layer, x, types)
    as_the_loop(layer, x, types, fused_inputs=(x, TypePlan(types, 7)))
    as_the_loop(layer, x, types, fused_inputs=(x, types.cpu()))


def test_a_plain_layer_takes_one_call(device, features):
    layer = nn.accelerate(stock.HeteroLinear(4, 5, 3)).to(device, torch.float64)
    with mock.patch.object(linear, "typed_matmul", wraps=linear.typed_matmul) as op:
        layer(features(30, 4), torch.randint(3, (30,), device=device))
    assert op.call_count == 1


def test_a_wrong_claim_of_order_does_no_harm(device, features):
    x, types = features(50, 4), torch.randint(3, (50,), device=device)
    layer = nn.HeteroLinear(4, 5, 3, is_sorted=True).to(device, torch.float64)
    expected = (x[:, None] @ layer.weight[types]).squeeze(1) + layer.bias[types]
    torch.testing.assert_close(layer(x, types), expected)


def test_no_rows(device):
    layer = nn.HeteroLinear(4, 5, 3).to(device)
    out = layer(torch.ones(0, 4, device=device), torch.zeros(0, dtype=torch.int64, device=device))
    out.sum().backward()
    assert out.shape == (0, 5)
    assert not layer.weight.grad.any()


@pytest.mark.parametrize("count", [torch.tensor, np.int64])
def test_counts_of_any_integer_type(as_the_loop, device, features, count):
    x, types = features(30, 4), torch.randint(3, (30,), device=device)
    fused = as_the_loop(stock.HeteroLinear(count(4), count(5), count(3)).to(device), x, types)
    lazy = nn.HeteroLinear(-1, count(5), count(3)).to(x)
    lazy.load_state_dict(fused.state_dict())
    torch.testing.assert_close(lazy(x, types), fused(x, types))


@pytest.mark.parametrize("method", ["forward_naive", "forward_segmm"])
def test_a_product_of_the_instance_is_kept(device, features, method):
    x, types = features(30, 4), torch.randint(3, (30,), device=device)
    layer = stock.HeteroLinear(4, 4, 3).to(x)
    setattr(layer, method, lambda x, ptr: x * torch.repeat_interleave(ptr.diff()).unsqueeze(1))
    expected = x * types.unsqueeze(1) + layer.bias[types]
    for given in types, TypePlan(types, 3):
        torch.testing.assert_close(nn.accelerate(layer)(x, given), expected)


class Doubling(nn.HeteroLinear):
    def forward_naive(self, x: torch.Tensor, type_ptr: torch.Tensor) -> torch.Tensor:
        return 2 * x


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_product_of_a_subclass_is_kept(device, features, compiler):
    x, types = features(30, 4), torch.randint(3, (30,), device=device)
    layer = Doubling(4, 4, 3).to(x)
    torch.testing.assert_close(compiler(layer)(x, types), 2 * x + layer.bias[types])


def test_complex_numbers(stock_loops):
    x, types = torch.randn(30, 4, dtype=torch.complex64), torch.randint(3, (30,))
    layer = stock.HeteroLinear(4, 5, 3)
    layer.weight = torch.nn.Parameter(torch.randn_like(layer.weight, dtype=x.dtype))
    expected = layer(x, types)
    torch.testing.assert_close(nn.accelerate(layer)(x, types), expected)


def test_leading_axes():
    layer, x, types = nn.HeteroLinear(4, 5, 3), torch.randn(2, 6, 4), torch.randint(3, (2, 6))
    expected = torch.stack([layer(x[i], types[i]) for i in range(2)])
    torch.testing.assert_close(layer(x, types), expected)


@pytest.mark.parametrize("bias", [False, True])
def test_each_output_is_under_its_own_key(as_the_loop, device, features, bias):
    keys = ["type5", *list(WIDTHS)[:5:-1], "type0", "type2", "type1"]
    xs = {key: features(i, WIDTHS[key]) for i, key in enumerate(keys)}
    layer = stock.HeteroDictLinear(WIDTHS, 6, bias=bias).to(device)
    fused = as_the_loop(layer, xs)
    assert list(fused(xs | {"unknown": xs["type0"]})) == [key for key in WIDTHS if key in keys]
    assert fused({}) == {}


def test_inputs_and_inner_layers_that_one_call_cannot_serve(as_the_loop, device, features):
    xs = {key: features(5, width) for key, width in WIDTHS.items()}
    layer = stock.HeteroDictLinear(WIDTHS, 6).to(device)
    as_the_loop(layer, xs | {"type1": features(2, 5, 4)})
    layer.lins["type2"].bias = None
    as_the_loop(layer, xs)
    layer = stock.HeteroDictLinear(WIDTHS, 6).to(device)
    layer.lins["type3"].register_forward_hook(lambda module, inputs, out: 2 * out)
    as_the_loop(layer, xs)


def test_plain_inner_layers_take_one_call(device, features):
    layer = nn.HeteroDictLinear(WIDTHS, 6).to(device, torch.float64)
    with mock.patch.object(linear, "grouped_matmul", wraps=linear.grouped_matmul) as op:
        layer({key: features(5, width) for key, width in WIDTHS.items()})
    assert op.call_count == 1


@pytest.mark.parametrize("change", ["instance", "class", "all modules", "pruned"])
def test_a_change_to_an_inner_layer_is_kept(device, features, monkeypatch, request, change):
    xs = {key: features(5, width) for key, width in WIDTHS.items()}
    layer = nn.HeteroDictLinear(WIDTHS, 6).to(device, torch.float64)
    inner, plain = layer.lins["type3"], layer(xs)["type3"]
    if change == "instance":
        inner.forward = torch.tanh
    elif change == "class":
        monkeypatch.setattr(stock.Linear, "forward", lambda self, x: x.tanh())
    elif change == "all modules":
        hook = all_modules.register_module_forward_hook(lambda m, _, y: -y if m is inner else y)
        request.addfinalizer(hook.remove)
    else:
        prune.l1_unstructured(inner, "weight", amount=0.5)
        inner.weight_orig.data.neg_()
    out = layer(xs)["type3"]
    assert not torch.allclose(out, plain)
    torch.testing.assert_close(out, inner(xs["type3"]))


@pytest.mark.parametrize("convert", [False, True])
def test_lazy_initialisation(device, convert):
    kinds = stock if convert else nn
    layers = kinds.HeteroLinear(-1, 5, 3), kinds.HeteroDictLinear(-1, 5, types=list(WIDTHS))
    rows, by_key = nn.accelerate(torch.nn.ModuleList(layers)).to(device)
    xs = {key: torch.randn(7, width, device=device) for key, width in WIDTHS.items()}
    assert rows(xs["type1"], torch.randint(3, (7,))).shape == (7, 5)
    assert rows.weight.shape == (3, 4, 5)
    assert {out.shape for out in by_key(xs).values()} == {(7, 5)}
    assert by_key.in_channels == WIDTHS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled(as_the_loop, device, features, compiler):
    x, types = features(30, 4), torch.randint(3, (30,), device=device)
    as_the_loop(stock.HeteroLinear(4, 5, 3).to(device), x, types, wrap=compiler)
    xs = {key: features(5, width) for key, width in WIDTHS.items()}
    as_the_loop(stock.HeteroDictLinear(WIDTHS, 6).to(device), xs, wrap=compiler)


def test_saving_runs_no_parametrization():
    layer = nn.HeteroLinear(4, 2, 3)
    torch.nn.utils.parametrizations.spectral_norm(layer, dim=2)
    layer.parametrizations.weight.original.data.normal_()
    first = {name: value.clone() for name, value in layer.state_dict().items()}
    torch.testing.assert_close(layer.state_dict(), first, rtol=0, atol=0)
