"""The benchmark's own logic, on tiny shapes. No time is asserted."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import pyg_lib


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmark")
    module = importlib.import_module("matmul")
    monkeypatch.setattr(module.measure, "BATCH_SECONDS", 1e-4)
    return module


def test_the_generators_keep_every_row(script):
    rows = [sum(workload.sizes) for workload in script.workloads.LARGE]
    assert rows == [1_939_743, 620_232, 1 << 20, 1 << 18, 1 << 21, 1 << 18, 1 << 19]
    assert script.workloads.zipf(12, 3) == [7, 3, 2]


def test_it_writes_a_table_json_and_a_chart(script, monkeypatch, tmp_path, capsys):
    tiny = script.workloads.Workload("tiny", [5, 0, 9], 3, 7)
    monkeypatch.setattr(script.workloads, "CPU", [tiny])
    arguments = ["--device", "cpu", "--suites", "shapes", "grouped", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["matmul.py", *arguments])
    script.main()
    shapes, grouped = json.loads((tmp_path / "matmul.json").read_text())["runs"]
    assert shapes["flops"] == 2 * 14 * 3 * 7
    assert list(shapes["times"]) == ["ours", "mm loop", "_grouped_mm"]
    assert list(grouped["times"]) == ["ours", "linear loop"]
    assert "tiny |" in capsys.readouterr().out
    assert (tmp_path / "matmul.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_is_never_timed(script, monkeypatch, device):
    right = pyg_lib.ops.segment_matmul
    monkeypatch.setattr(pyg_lib.ops, "segment_matmul", lambda *args: right(*args) * 1.001)
    with pytest.raises(AssertionError, match=r"result 0 is off by 1\.0e-03"):
        script.runs.run_segments(script.workloads.Workload("", [5, 9], 4, 4), device, "fp32", False)
