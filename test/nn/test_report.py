"""`report`, and what `accelerate` leaves alone."""

import pytest
import torch
import torch_geometric.nn as stock

from pyg_lib import nn

TYPES = [("n", f"to{i}", "n") for i in range(3)]


class Mine(stock.GCNConv):
    pass


def model():
    return torch.nn.ModuleList(
        [
            stock.HeteroConv({each: stock.SAGEConv(2, 2) for each in TYPES}),
            stock.SAGEConv(2, 2, "std"),
            stock.GCNConv(2, 2),
            stock.SGConv(2, 2),
            Mine(2, 2),
        ]
    )


def test_it_tells_what_each_layer_did_and_what_helps():
    layers = model()
    nn.accelerate(layers, exclude=layers[2])
    assert [row.fused for row in nn.report(layers)] == [None, None, False, False, False]
    x, graph = torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]])
    layers[0]({"n": x}, dict.fromkeys(TYPES, graph))
    layers[1](x, graph)
    assert str(nn.report(layers)).splitlines() == [
        "layer      kind          fused  why                            what to do",
        "0.convs.*  3 x SAGEConv  yes    as one with its siblings",
        "1          SAGEConv      no     no kernel has its aggregation  Use sum, mean, max or min",
        "2          GCNConv       no     it is not accelerated          Call accelerate, without excluding it",  # noqa: E501
        "3          SGConv        no     there is no kernel for it",
        "4          Mine          no     it is a subclass of GCNConv    Derive it from pyg_lib.nn.GCNConv",  # noqa: E501
    ]


def test_it_follows_the_last_call():
    layer, graph = nn.RGCNConv(2, 2, 1), torch.tensor([[0, 1], [1, 2]])
    with layer.register_message_forward_hook(lambda *_: None):
        layer(torch.ones(3, 2), graph, graph[0] * 0)
    assert nn.report(layer)[0][3:5] == (False, "hooks watch its steps")
    layer(torch.ones(3, 2), graph, graph[0] * 0)
    assert nn.report(layer)[0].fused


def test_the_warning_points_to_it():
    with pytest.warns(UserWarning, match=r"no layer to fuse in this SGConv.*nn\.report\(model\)"):
        nn.accelerate(stock.SGConv(2, 2))
    assert str(nn.report(torch.nn.ReLU())) == "The model has no graph layers."


def test_exclude_takes_modules_and_classes_with_all_that_they_hold():
    def ours(exclude):
        layers = model()
        nn.accelerate(layers, exclude(layers))
        return [type(m).__name__ for m in layers.modules() if "pyg_lib" in type(m).__module__]

    assert ours(lambda m: m[0]) == ["SAGEConv", "GCNConv"]
    assert ours(lambda m: [stock.HeteroConv, m[1]]) == ["GCNConv"]
    assert (
        ours(lambda m: stock.SAGEConv) == ours(lambda m: nn.SAGEConv) == ["HeteroConv", "GCNConv"]
    )


@pytest.mark.parametrize(
    ("exclude", "error", "text"),
    [("0", TypeError, "but it holds '0'"), (torch.nn.ReLU(), ValueError, "a ReLU that is no part")],
)
def test_a_bad_exclude_changes_nothing(exclude, error, text):
    layers = model()
    with pytest.raises(error, match=f"^accelerate: 'exclude' .*{text}"):
        nn.accelerate(layers, exclude)
    assert type(layers[2]) is stock.GCNConv
