import pytest
import torch
import torch_geometric.nn as stock

from pyg_lib import nn
from pyg_lib.ops import TypePlan

WIDTHS = {f"type{i}": 3 + i for i in range(12)}


@pytest.mark.parametrize("bias", [False, True])
def test_hetero_linear(as_the_loop, device, features, bias):
    x, types = features(200, 12), torch.randint(6, (200,), device=device)
    layer = stock.HeteroLinear(12, 20, num_types=7, bias=bias).to(device)
    as_the_loop(layer, x, types)
    as_the_loop(layer, x, types, fused_inputs=(x, TypePlan(types, 7)))
    as_the_loop(layer, x, types, fused_inputs=(x, types.cpu()))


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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled(as_the_loop, device, features, compiler):
    x, types = features(30, 4), torch.randint(3, (30,), device=device)
    as_the_loop(stock.HeteroLinear(4, 5, 3).to(device), x, types, wrap=compiler)
    xs = {key: features(5, width) for key, width in WIDTHS.items()}
    as_the_loop(stock.HeteroDictLinear(WIDTHS, 6).to(device), xs, wrap=compiler)
