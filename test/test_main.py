import re
import sys

import pytest
import torch_geometric

import pyg_lib
from pyg_lib import __main__ as self_check
from pyg_lib._kernels.cpu import matmul as cpu


@pytest.fixture(autouse=True)
def short_run(monkeypatch):
    monkeypatch.setattr(self_check, "STEPS", 2)
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", None)


@pytest.mark.slow
def test_it_names_the_backend_and_both_times(capsys):
    assert self_check.main() == 0
    output = capsys.readouterr().out
    assert "cpu: native, cpu" in output
    for layer in "HeteroLinear", "HeteroConv":
        assert re.search(rf"{layer} .*\n  cpu: pyg_lib .* ms a step, plain loop .* ok\n", output)


@pytest.mark.slow
def test_it_names_the_cause_of_a_fallback(capsys):
    with pyg_lib.config.override(backend="reference"):
        assert self_check.main() == 0
    assert "cpu: pure-torch fallback: pyg_lib.config.backend asks" in capsys.readouterr().out


def test_it_explains_a_pyg_that_does_not_import(monkeypatch, tmp_path, capsys):
    (tmp_path / "torch_geometric.py").write_text("import torch; torch.jit.removed")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_geometric")
    assert self_check.main() == 2
    assert "no attribute 'removed'. PyG 2.8 needs a torch below 2.16" in capsys.readouterr().err


@pytest.mark.slow
def test_a_wrong_gradient_fails_it(monkeypatch, capsys):
    right = cpu.segment_matmul_backward
    monkeypatch.setattr(cpu, "segment_matmul_backward", lambda a, *rest: right(a * 1.01, *rest))
    assert self_check.main() == 1
    assert "MISMATCH" in capsys.readouterr().out


@pytest.mark.slow
def test_a_wrong_convolution_fails_it(monkeypatch, capsys):
    def scaled(*arguments):
        return {key: out * 1.01 for key, out in right(*arguments).items()}

    right = pyg_lib.nn.HeteroConv.forward
    monkeypatch.setattr(pyg_lib.nn.HeteroConv, "forward", scaled)
    assert self_check.main() == 1
    assert re.search(r"HeteroConv .*\n  cpu: .* MISMATCH", capsys.readouterr().out)
