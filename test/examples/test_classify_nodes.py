from unittest import mock

import pytest
import torch
import torch_geometric
from classify_nodes import RelationalGCN, main
from graph_folder import read_graph
from torch_geometric.nn import RGCNConv

import pyg_lib


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """People whose class shows only in the relation by which their own paper points at a venue."""
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", False)  # `main` sets it.
    edges = [f"person{i},wrote,paper{i}\npaper{i},field{i % 3},venue{i % 2}" for i in range(60)]
    labels = [f"person{i},class{i % 3}" for i in range(60)]
    (tmp_path / "edges.csv").write_text("\n".join(["head,relation,tail", *edges]))
    (tmp_path / "train.csv").write_text("\n".join(["node,label", *labels[:48]]))
    (tmp_path / "test.csv").write_text("\n".join(["node,label", *labels[48:]]))
    return tmp_path


def test_learns_through_segment_matmul(folder, device, capsys):
    with mock.patch.object(pyg_lib.ops, "segment_matmul", wraps=pyg_lib.ops.segment_matmul) as op:
        main([str(folder), "--device", str(device), "--epochs", "30"])
    assert op.call_count >= 30
    assert op.call_args.args[0].device.type == torch.device(device).type
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy 1.000"


def test_the_model_equals_two_rgcn_layers(folder):
    graph = read_graph(folder)
    torch.manual_seed(0)
    model = RelationalGCN(graph, hidden=5)
    one_hot_weight = torch.zeros(model.second.num_types, graph.num_nodes, 5)
    one_hot_weight[model.types, model.source] = model.first[model.sender]

    edges = torch.stack([graph.head, graph.tail])
    edges = torch.cat([edges, edges.flip(0)], dim=1)
    types = torch.cat([graph.relation, graph.relation + graph.num_relations])

    def layer(x, weight):
        conv = RGCNConv(*weight.shape[1:], len(weight) - 1, bias=False)
        conv.load_state_dict({"weight": weight[:-1], "root": weight[-1]})
        return conv(x, edges, types)

    hidden = layer(torch.eye(graph.num_nodes), one_hot_weight).relu()
    torch.testing.assert_close(model(), layer(hidden, model.second.weight))


def test_a_bad_file_ends_with_a_message(folder):
    (folder / "test.csv").write_text("node,label\nnobody,class0\n")
    with pytest.raises(SystemExit, match=r"test\.csv: line 2: node 'nobody' is not in edges\.csv"):
        main([str(folder)])


@pytest.mark.parametrize("flag", ["--hidden=0", "--epochs=1.5", "--lr=nan", "--device=abacus"])
def test_a_bad_flag_ends_with_a_message(folder, flag, capsys):
    with pytest.raises(SystemExit):
        main([str(folder), flag])
    assert f"error: argument {flag.split('=')[0]}" in capsys.readouterr().err
