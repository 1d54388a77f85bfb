"""PyG's own layers give on our ops what they give on their loops."""

import pytest
import torch
import torch_geometric
from torch_geometric.nn import HeteroDictLinear, HeteroLinear, HGTConv, RGCNConv

import pyg_lib


@pytest.fixture
def compare(anywhere, monkeypatch):
    def compare(layer, inputs, ops):
        layer.to(anywhere)
        called, results = set(), []
        for name in "segment_matmul", "grouped_matmul":
            op = getattr(pyg_lib.ops, name)
            monkeypatch.setattr(
                pyg_lib.ops, name, lambda *args, op=op: called.add(op.__name__) or op(*args)
            )
        for use in False, True:
            monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", use)
            out = layer(*inputs)
            loss = sum(y.sin().sum() for y in (out.values() if isinstance(out, dict) else [out]))
            results.append((out, torch.autograd.grad(loss, list(layer.parameters()))))
            assert called == (ops if use else set())
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)

    return compare


def test_pyg_takes_us_up():
    flags = "PYG_LIB", "SEGMM", "GMM", "EDGE_TIME_NEIGHBOR_SAMPLE", "WEIGHTED_NEIGHBOR_SAMPLE"
    assert all(getattr(torch_geometric.typing, f"WITH_{flag}") for flag in flags)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_hetero_linear(compare, anywhere, dtype):
    x = torch.randn(200, 12, device=anywhere)
    types = torch.randint(6, (200,), device=anywhere, dtype=dtype)
    compare(HeteroLinear(12, 20, num_types=7), (x, types), {"segment_matmul"})


@pytest.mark.parametrize("bias", [False, True])
def test_hetero_dict_linear(compare, anywhere, bias):
    widths = {f"type{i}": 3 + 5 * i for i in range(12)}
    xs = {key: torch.randn(2 * width, width, device=anywhere) for key, width in widths.items()}
    compare(HeteroDictLinear(widths, 16, bias=bias), (xs,), {"grouped_matmul"})


def test_rgcn_conv(compare, anywhere):
    x = torch.randn(30, 8, device=anywhere)
    edges = torch.randint(30, (2, 200), device=anywhere), torch.randint(5, (200,), device=anywhere)
    compare(RGCNConv(8, 12, num_relations=5, aggr="add"), (x, *edges), {"segment_matmul"})


def test_hgt_conv(compare, anywhere):
    xs = {key: torch.randn(20, 16, device=anywhere) for key in "ab"}
    edge_types = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    edges = {key: torch.randint(20, (2, 50), device=anywhere) for key in edge_types}
    layer = HGTConv(16, 16, (list(xs), edge_types), heads=2)
    compare(layer, (xs, edges), {"segment_matmul", "grouped_matmul"})


@pytest.mark.parametrize(("use", "expected"), [(True, 1), (False, 2)])
def test_rgcn_mean_and_its_cure_are_as_the_readme_says(monkeypatch, use, expected):
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", use)
    layer = RGCNConv(1, 1, num_relations=2, root_weight=False, bias=False)
    torch.nn.init.ones_(layer.weight)
    out = layer(torch.ones(3, 1), torch.tensor([[1, 2], [0, 0]]), torch.tensor([0, 1]))
    assert out[0].item() == expected


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_layer(monkeypatch):
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", True)
    layer, x, types = HeteroLinear(4, 6, num_types=3), torch.randn(9, 4), torch.randint(3, (9,))
    scripted = torch.jit.script(layer)
    assert "pyg::_segment_matmul" in str(scripted.inlined_graph)
    torch.testing.assert_close(scripted(x, types), layer(x, types))
