import copy
from argparse import Namespace
from unittest import mock

import pytest
import torch
from classify_nodes import RelationalGCN, main, train
from graph_folder import read_graph
from torch_geometric.nn import RGCNConv

from pyg_lib.nn import rgcn_conv


def test_learns_through_relational_matmul(folder, device, capsys):
    with mock.patch.object(rgcn_conv, "relational_matmul", wraps=rgcn_conv.relational_matmul) as op:
        main([str(folder), "--device", str(device), "--epochs", "30"])
    assert op.call_count >= 30
    assert op.call_args.args[0].device.type == torch.device(device).type
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy 1.000"


def test_the_model_equals_two_of_pygs_layers(folder, monkeypatch):
    monkeypatch.setattr("torch_geometric.backend.use_segment_matmul", False)
    graph = read_graph(folder)
    model, nodes, relations = RelationalGCN(graph, 5), graph.num_nodes, 2 * graph.num_relations
    edges = model.edge_index, model.edge_type
    source = torch.cat([edges[0][0], torch.arange(nodes)])
    types = torch.cat([edges[1], torch.full((nodes,), relations)])
    weight = torch.zeros(relations + 1, nodes, 5)
    weight[types, source] = model.first.rows[model.first.sender]

    first, second = RGCNConv(nodes, 5, relations, bias=False), RGCNConv(5, 3, relations, bias=False)
    first.load_state_dict({"weight": weight[:-1], "root": weight[-1]})
    second.load_state_dict(model.second.state_dict())
    torch.testing.assert_close(model(), second(first(None, *edges).relu(), *edges))


def test_a_bad_file_ends_with_a_message(folder):
    (folder / "test.csv").write_text("node,label\nnobody,class0\n")
    with pytest.raises(SystemExit, match=r"test\.csv: line 2: node 'nobody' is not in edges\.csv"):
        main([str(folder)])


@pytest.mark.parametrize(
    "flag",
    [
        "--hidden=0",
        "--epochs=1.5",
        "--lr=nan",
        "--device=abacus",
        "--weight-decay=-1",
        f"--seed={2**70}",
    ],
)
def test_a_bad_flag_ends_with_a_message(folder, flag, capsys):
    with pytest.raises(SystemExit):
        main([str(folder), flag])
    assert f"error: argument {flag.split('=')[0]}" in capsys.readouterr().err


def test_a_run_that_diverges_gives_no_result(folder, capsys):
    with pytest.raises(SystemExit, match="training has diverged"):
        main([str(folder), "--lr=1e30"])
    assert "accuracy" not in capsys.readouterr().out


def test_muon_learns_too(folder, device, capsys):
    main([str(folder), "--device", str(device), "--epochs=30", "--optimizer=muon", "--losses"])
    *_, losses, score, _ = capsys.readouterr().out.splitlines()
    first, *_, last = map(float, losses.split()[1:])
    assert last < first / 2
    assert score == "train accuracy 1.000"


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_weight_decay_shrinks_the_first_layer_only(folder, optimizer):
    graph = read_graph(folder)
    plain = RelationalGCN(graph, 5)
    decayed = copy.deepcopy(plain)
    for model, decay in (plain, 0), (decayed, 1):
        train(
            model,
            graph.train,
            Namespace(epochs=1, lr=0.01, optimizer=optimizer, weight_decay=decay),
        )
    assert decayed.first.rows.norm() < plain.first.rows.norm()
    torch.testing.assert_close(decayed.second.state_dict(), plain.second.state_dict())
