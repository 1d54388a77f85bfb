import copy

import pytest
import torch
import torch_geometric
from torch.utils._pytree import tree_leaves

from pyg_lib.nn import accelerate, grouped_dict, linear


@pytest.fixture
def stock_loops(monkeypatch):
    """Keeps PyG's own layers off our kernels, so that they can serve as references."""
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", False)


@pytest.fixture
def grouped_on_the_cpu(monkeypatch):
    """Lets the dictionaries of layers do on the CPU what they do on a GPU."""
    for module in linear, grouped_dict:
        monkeypatch.setitem(module._FEWEST_GROUPED, "cpu", module._FEWEST_GROUPED["cuda"])


@pytest.fixture
def as_the_loop(monkeypatch):
    """Checks a stock layer's accelerated twin against PyG's loop, in values and gradients."""

    def results(run, layer, inputs):
        out = run(*inputs)
        loss = sum(y.sin().sum() for y in tree_leaves(out))
        features = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
        leaves = [*layer.parameters(), *features]
        return out, torch.autograd.grad(loss, leaves, allow_unused=True)

    def compare(stock, *inputs, fused_inputs=None, wrap=lambda layer: layer):
        for parameter in stock.double().parameters():
            torch.nn.init.normal_(parameter, std=0.3)  # Biases start at zero.
        fused = accelerate(copy.deepcopy(stock))
        monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", False)
        expected = results(stock, stock, inputs)
        # The setting that sends PyG's own layers down their faulty paths.
        monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", True)
        torch.testing.assert_close(results(wrap(fused), fused, fused_inputs or inputs), expected)
        return fused

    return compare


@pytest.fixture
def features(device):
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=["compile", "script"])
def compiler(request):
    torch.compiler.reset()
    if request.param == "script":
        return torch.jit.script
    return lambda layer: torch.compile(layer, fullgraph=True, backend="aot_eager")
