"""Which layers notice rows that are added to a batch."""

import pytest
import torch
from torch_geometric import nn

from pyg_lib.nn import accelerate
from pyg_lib.nn._row_statistics import find_row_statistics

NORMS = {
    "BatchNorm1d": lambda: torch.nn.BatchNorm1d(4),
    "BatchNorm1d-untracked": lambda: torch.nn.BatchNorm1d(4, track_running_stats=False),
    "torch.LayerNorm": lambda: torch.nn.LayerNorm(4),
    "BatchNorm": lambda: nn.BatchNorm(4),
    "DiffGroupNorm": lambda: nn.DiffGroupNorm(4, 2),
    "GraphNorm": lambda: nn.GraphNorm(4),
    "GraphSizeNorm": nn.GraphSizeNorm,
    "InstanceNorm": lambda: nn.InstanceNorm(4),
    "InstanceNorm-tracked": lambda: nn.InstanceNorm(4, track_running_stats=True),
    "LayerNorm": lambda: nn.LayerNorm(4),
    "LayerNorm-node": lambda: nn.LayerNorm(4, mode="node"),
    "MeanSubtractionNorm": nn.MeanSubtractionNorm,
    "PairNorm": nn.PairNorm,
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", NORMS)
def test_it_finds_exactly_the_norms_that_more_rows_change(name, training):
    torch.manual_seed(0)
    norm, x = NORMS[name]().train(training), torch.randn(12, 4)
    changes = not torch.allclose(norm(x)[:6], norm(x[:6]), atol=1e-6)
    assert (find_row_statistics(norm) is not None) == changes


def test_it_names_the_first_by_its_place():
    assert find_row_statistics(nn.GraphSAGE(4, 4, 3)) is None
    assert find_row_statistics(nn.GraphSAGE(4, 4, 3, norm="graph_norm")) == "'norms.0' (GraphNorm)"
    assert find_row_statistics(accelerate(nn.HANConv(4, 4, (["a"], [("a", "to", "a")])))) == (
        "HANConv"
    )


@pytest.mark.parametrize(
    "make",
    [
        nn.MeanAggregation,
        lambda: nn.AttentionalAggregation(torch.nn.Linear(4, 1)),
        lambda: nn.Set2Set(4, 1),
        lambda: nn.DMoNPooling(4, 2),
        lambda: nn.DeepGraphInfomax(4, nn.GCN(4, 4, 1), None, None),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 4),
        lambda: nn.GINConv(torch.nn.GRU(4, 4)),
        lambda: nn.SAGEConv(4, 4, "lstm"),  # It runs on to the batch's largest degree.
        lambda: nn.SAGEConv(4, 4, nn.LCMAggregation(4, 4)),
        lambda: nn.SAGEConv(4, 4, nn.EquilibriumAggregation(4, 4, [4])),
    ],
)
def test_pooling_attention_and_recurrence_count(make):
    assert find_row_statistics(torch.nn.Sequential(make())).startswith("'0")


def test_they_do_not_count_within_a_row():
    assert find_row_statistics(nn.GraphSAGE(4, 4, 2, jk="lstm", aggr=["max", "std"])) is None
    encoder = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(4, 2, 4))
    encoder.row_wise = True
    assert find_row_statistics(encoder) is None
    assert find_row_statistics(encoder.append(nn.GraphNorm(4))) == "'1' (GraphNorm)"
