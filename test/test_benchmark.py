"""The benchmark's own logic, on tiny shapes. No time is asserted."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric
from oracle import Precision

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


@pytest.mark.slow
def test_it_writes_a_table_and_json(script, monkeypatch, tmp_path, capsys):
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


@pytest.mark.slow
def test_random_shapes_follow_their_seed(script, monkeypatch, tmp_path, capsys):
    drawn = script.workloads.drawn
    assert drawn(3, 1 << 20, 1) == drawn(3, 1 << 20, 1) != drawn(3, 1 << 20, 2)
    for _, sizes, k, m in drawn(50, 1 << 24, 0):
        assert sum(sizes) * (k + m) == pytest.approx(1 << 24, rel=0.02)
    monkeypatch.setattr(script.workloads, "drawn", lambda *_: drawn(2, 1 << 14, 0))
    arguments = ["--device", "cpu", "--suites", "random", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["matmul.py", *arguments])
    script.main()
    assert "the random shapes over their floors" in capsys.readouterr().out


def test_a_wrong_result_is_never_timed(script, monkeypatch, device):
    right = pyg_lib.ops.segment_matmul
    monkeypatch.setattr(pyg_lib.ops, "segment_matmul", lambda *args: right(*args) * 1.001)
    with pytest.raises(AssertionError, match=r"result 0 is off by 1\.0e-03"):
        script.runs.run_segments(script.workloads.Workload("", [5, 9], 4, 4), device, "fp32", False)


@pytest.fixture
def layers(script, monkeypatch):
    monkeypatch.setattr("torch_geometric.backend.use_segment_matmul", None)  # It sets this.
    return importlib.import_module("layers")


@pytest.mark.slow
def test_the_layers_table_shows_every_contender_right(layers, monkeypatch, tmp_path, capsys):
    (tmp_path / "edges.tsv").write_text("head\trelation\ttail\n0\t0\t2\n1\t1\t2\n")
    arguments = ["--device", "cpu", "--suites", "rgcn", "--edges", str(tmp_path / "edges.tsv")]
    monkeypatch.setattr(sys, "argv", ["layers.py", *arguments, "--out", str(tmp_path)])
    layers.main()
    (name, row), _, (_, whole_step) = json.loads((tmp_path / "layers.json").read_text())[
        "runs"
    ].items()
    assert name == "RGCNConv, 4 edges of 4 relations"
    assert max(result["error"] for result in row.values()) < 1e-4
    assert list(whole_step) == list(row)
    assert "% off" not in capsys.readouterr().out


def test_the_random_graph_has_the_sizes_of_fb15k237(layers):
    graph = layers.layer_cases.graph_like_fb15k237()
    plan = pyg_lib.ops.RelationPlan(*graph[:2], graph.relations, size=(graph.nodes, graph.nodes))
    assert (plan.num_edges, plan.num_relations) == (620_232, 474)
    assert plan.num_pairs == pytest.approx(161_922, rel=0.02)


def test_the_sampler_benchmark_prints_both_tables(script, monkeypatch, capsys):
    sampler, threads = importlib.import_module("sampler"), str(torch.get_num_threads())
    monkeypatch.setattr(sampler, "SEEDS", 2)
    monkeypatch.setattr(sys, "argv", ["", "--nodes", "300", "--repeats", "1", "--threads", threads])
    sampler.main()
    rows = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines()]
    assert {"| uniform", "| disjoint", "| weighted", "| 300", "| 3,000"} <= set(rows)


def test_the_ops_table_names_the_best_peer(script, monkeypatch, tmp_path, capsys):
    ops, cases = (importlib.import_module(name) for name in ("ops", "cases.reductions"))
    torch.manual_seed(0)
    sizes = torch.tensor([3, 1, 5])
    tiny = [
        *cases._sorted("tiny", torch.randn(9, 4), sizes),
        *cases._unsorted("tiny", torch.randn(64, 4)),
    ]
    for case in tiny:  # A peer must do the same job. This seed leaves no slot empty.
        for peer in case.peers.values():
            torch.testing.assert_close(case.ours(), peer())
    monkeypatch.setattr(cases, "cases", lambda device: tiny)
    arguments = ["--device", "cpu", "--suites", "reductions", "--match", "softmax"]
    monkeypatch.setattr(sys, "argv", ["ops.py", *arguments, "--out", str(tmp_path)])
    ops.main()
    runs = json.loads((tmp_path / "ops.json").read_text())["runs"]
    assert [run["name"] for run in runs] == ["softmax_csr, tiny", "scatter_softmax, tiny"]
    assert "(scatter)" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:Sparse .* is in beta")
def test_the_floor_of_assembly_is_writing_its_values(script, device, tmp_path):
    (tmp_path / "edges.tsv").write_text("head\trelation\ttail\n0\t0\t2\n0\t1\t2\n1\t1\t2\n")
    (case,) = importlib.import_module("cases.assembly").cases(device, tmp_path / "edges.tsv")
    values = case.ours().values()
    torch.testing.assert_close(values.flatten(1), case.peers["embedding_bag"]())
    assert case.moved_bytes == values.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["links", "weights"])
def test_the_peers_on_a_graph_do_the_same_job(script, device, tmp_path, suite):
    rows = [f"{i % 13}\t{i % 23}\t{i * i % 17}" for i in range(40)]
    (tmp_path / "edges.tsv").write_text("\n".join(["head\trelation\ttail", *rows]))
    for case in importlib.import_module(f"cases.{suite}").cases(device, tmp_path / "edges.tsv"):
        for peer in case.peers.values():
            Precision("float32").assert_close(case.ours().float(), peer())


@pytest.mark.slow
def test_the_models_are_checked_before_they_are_timed(script, monkeypatch, tmp_path, capsys):
    models = importlib.import_module("models")
    monkeypatch.setattr(models.command, "CPU_SHARE", 0.001)
    suites = ["mag_sage", "database_tables", "arxiv_gcn", "tiny"]
    arguments = ["--device", "cpu", "--out", str(tmp_path), "--suites", *suites]
    monkeypatch.setattr(sys, "argv", ["models.py", *arguments])
    models.main()
    assert list(json.loads((tmp_path / "models.json").read_text())["runs"]) == suites
    assert (tmp_path / "models.png").read_bytes().startswith(b"\x89PNG")
    assert "with grouped dicts" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="only one of the models gives gradient 0"):
        models.verify("", [None], [torch.zeros(1)])


@pytest.mark.slow
def test_the_stock_model_is_timed_on_its_own_loop(script, monkeypatch, tmp_path):
    def note(self, *arguments):
        seen.add((torch_geometric.backend.use_segment_matmul, torch.is_autocast_enabled("cpu")))
        return forward(self, *arguments)

    models, layer = importlib.import_module("models"), torch_geometric.nn.HeteroLinear
    seen, forward = set(), layer.forward
    monkeypatch.setattr(layer, "forward", note)
    arguments = ["--device", "cpu", "--out", str(tmp_path), "--autocast", "--share", "0.001"]
    monkeypatch.setattr(sys, "argv", ["models.py", *arguments, "--suites", "mag_hgt"])
    models.main()
    assert seen == {(False, False), (False, True)}
    assert torch_geometric.backend.use_segment_matmul is None
    assert (tmp_path / "models_autocast.json").exists()


@pytest.mark.slow
def test_a_model_that_does_not_compile_costs_only_its_cell(script, monkeypatch, tmp_path, capsys):
    def break_it(model):
        model.forward = lambda *_: 1 / 0

    models = importlib.import_module("models")
    monkeypatch.setattr(torch.nn.Module, "compile", break_it)
    arguments = ["--device", "cpu", "--out", str(tmp_path), "--compile", "--share", "0.001"]
    monkeypatch.setattr(sys, "argv", ["models.py", *arguments, "--suites", "arxiv_transformer"])
    models.main()
    assert capsys.readouterr().out.endswith(" fails |\n")


def test_the_empty_function_allocates_what_each_op_does(script, device):
    for name, ours, empty in importlib.import_module("host").races(device):
        if name != "RelationPlan":
            assert [grad.shape for grad in ours()] == [grad.shape for grad in empty()]


@pytest.mark.slow
def test_the_attention_table_has_every_score(script, monkeypatch, tmp_path, capsys):
    arguments = ["--device", "cpu", "--share", "0.001", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["attention.py", *arguments])
    importlib.import_module("attention").main()
    runs = json.loads((tmp_path / "attention.json").read_text())["runs"]
    assert list(runs) == ["additive", "gatv2", "dot"]
    assert "hub, bfloat16 |" in capsys.readouterr().out


@pytest.mark.slow
def test_the_loaders_tables(script, monkeypatch, tmp_path, capsys, device):
    sizes = ["--share", "0.001", "--steps", "2"]
    monkeypatch.setattr(
        sys, "argv", ["loader.py", f"--device={device}", f"--out={tmp_path}", *sizes]
    )
    importlib.import_module("loader").main()
    runs = json.loads((tmp_path / "loader.json").read_text())["runs"]
    rows = {"alone": 4, "links": 1} | ({"host": 2} if device.type == "cuda" else {})
    assert {name: len(each) for name, each in runs.items()} == rows
    assert "with times |" in capsys.readouterr().out
