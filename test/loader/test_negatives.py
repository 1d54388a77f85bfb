"""Negatives by time and by weight. Without either, they are PyG's own."""

import pytest
import torch
from loader_graphs import WRITES, random_edges
from torch_geometric.data import HeteroData

from pyg_lib.loader import LinkNeighborLoader

TIME, WEIGHT = torch.tensor([30, 10, 20, 20, 40]), torch.tensor([4.0, 1.0, 0.0, 3.0, 2.0])


@pytest.mark.slow
@pytest.mark.parametrize("mode", [("binary", 1.5), ("triplet", 2)])
@pytest.mark.parametrize(("is_timed", "weight"), [(True, None), (True, WEIGHT), (False, WEIGHT)])
def test_they_follow_the_weights_of_the_nodes_in_time(device, mode, is_timed, weight):
    data = HeteroData(user={"num_nodes": 3}, item={"time": TIME, "num_nodes": 5})
    data[WRITES].edge_index = random_edges(9, 3, 5)
    latest = torch.tensor([5, 20, 35.5]).repeat(2000)
    batch = LinkNeighborLoader(
        data, [1], (WRITES, random_edges(6000, 3, 5)), neg_sampling=(*mode, None, weight),
        device=device, **{"edge_label_time": latest, "time_attr": "time"} if is_timed else {},
    )(range(6000)).cpu()  # fmt: skip
    if mode[0] == "binary":
        negatives = batch["item"].n_id[batch[WRITES].edge_label_index[1, 6000:]].view(-1, 3)
    else:
        negatives = batch["item"].n_id[batch["item"].dst_neg_index].t().reshape(-1, 3)

    for found, bound in zip(negatives.t(), latest[:3] if is_timed else [99] * 3, strict=True):
        odds = TIME.le(bound) * (1.0 if weight is None else weight)
        expected = odds / odds.sum() if odds.any() else TIME.eq(10).float()
        shares = found.bincount(minlength=5) / len(found)
        assert torch.equal(shares > 0, expected > 0)
        assert (shares - expected).abs().max() < 0.04
