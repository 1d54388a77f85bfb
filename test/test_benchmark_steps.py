"""The guide's benchmark, on a tiny graph. No time is asserted."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.slow
def test_each_row_runs_what_it_names(monkeypatch, tmp_path, capsys, device):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmark")
    steps, loader = map(importlib.import_module, ("steps", "loader"))
    seen, training, nodes = [], steps.training, loader.Bench.nodes

    def note_the_model(model, work, way=""):
        def note(layer, _):
            is_fused = type(layer).__module__.startswith("pyg_lib")
            row.update(fused=is_fused, autocast=torch.is_autocast_enabled(device.type))

        seen.append(row := {"way": way})
        model.convs[0].register_forward_pre_hook(note)
        return training(model, work, way)

    def note_the_loader(bench, module, *arguments, **options):
        loaders.append(module.__name__)
        return nodes(bench, module, *arguments, **options)

    loaders = []
    monkeypatch.setattr(loader.Bench, "nodes", note_the_loader)
    monkeypatch.setattr(steps, "training", note_the_model)
    sizes = ["--share=0.001", "--steps=2", "--workers=0", "--suites=database_sage"]
    monkeypatch.setattr(sys, "argv", ["", f"--device={device}", f"--out={tmp_path}", *sizes])
    steps.main()

    expected = {
        "stock": ("torch_geometric.loader", False, "", False),
        "accelerate": ("torch_geometric.loader", True, "", False),
        "our loader": ("pyg_lib.loader", True, "", False),
        "only_seeds": ("pyg_lib.loader", True, "only_seeds", False),
        "autocast": ("pyg_lib.loader", True, "only_seeds", True),
    }
    if device.type == "cuda":
        expected["replay"] = "pyg_lib.loader", True, "replayed", True
        expected["replay in float32"] = "pyg_lib.loader", True, "replayed", False
    names = json.loads((tmp_path / "steps.json").read_text())["runs"]["database_sage"]
    assert expected == {
        name: (module, row["fused"], row["way"], row["autocast"])
        for name, module, row in zip(names, loaders, seen, strict=True)
    }
    assert "only_seeds |" in capsys.readouterr().out
