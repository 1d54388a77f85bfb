"""Bad arguments are refused when the loader is made, with the cause."""

import re

import pytest
import torch
from loader_graphs import CITES, WRITES, plain_graph, typed_graph
from torch_geometric.data import Data

from pyg_lib.loader import HGTLoader, LinkNeighborLoader, NeighborLoader

NAN = float("nan")


def changed(data, key=None, **attributes):
    (data if key is None else data[key]).update(attributes)
    return data


def plain(**options):
    return NeighborLoader(**{"data": plain_graph(), "num_neighbors": [2]} | options)


def typed(**options):
    return plain(**{"data": typed_graph(), "input_nodes": "user"} | options)


def links(**options):
    defaults = {"data": typed_graph(), "num_neighbors": [2], "edge_label_index": WRITES}
    return LinkNeighborLoader(**defaults | options)


def hgt(**options):
    return HGTLoader(**{"data": typed_graph(), "num_samples": [2], "input_nodes": "user"} | options)


def edges(*rows):
    return torch.tensor(rows)


CASES = {
    "'data' must be a Data": lambda: plain(data=[1, 2]),
    "each source in 'edge_index' of ('user', 'writes', 'item') must be among the 40 nodes of type "
    "'user', but it has the id 40": lambda: typed(
        data=changed(typed_graph(), WRITES, edge_index=edges([40], [0]))
    ),
    "each destination in 'edge_index' must be among the 60 nodes, but it has the id -1": lambda: (
        plain(data=changed(plain_graph(), edge_index=edges([0], [-1])))
    ),
    "must hold integers": lambda: plain(data=changed(plain_graph(), edge_index=torch.ones(2, 3))),
    "[2, edges], but it has shape [3, 1]": lambda: plain(
        data=changed(plain_graph(), edge_index=edges([0], [1], [2]))
    ),
    "'adj_t' must be a SparseTensor": lambda: plain(
        data=changed(plain_graph(), adj_t=torch.eye(60))
    ),
    "'input_nodes' must be among the 60 nodes, but it has the id 60": lambda: plain(
        input_nodes=[60]
    ),
    "a mask in 'input_nodes' must have shape [60]": lambda: plain(input_nodes=torch.ones(9).bool()),
    "must name a node type among ['user', 'item', 'shop'], but it has 'usr'": lambda: typed(
        input_nodes="usr"
    ),
    "'input_nodes' must give ids or a mask, but it is 'user'": lambda: plain(input_nodes="user"),
    "but it has None": lambda: typed(input_nodes=None),
    "'num_neighbors' must be a list": lambda: plain(num_neighbors=5),
    "'num_neighbors' must be an integer, but it is 2.5": lambda: plain(num_neighbors=[2.5]),
    "'num_neighbors' must fit int64": lambda: plain(num_neighbors=[2**63]),
    "negatives must be finite, but it is nan": lambda: links(neg_sampling_ratio=NAN),
    "Missing number of neighbors": lambda: typed(num_neighbors={CITES: [1]}),
    "'subgraph_type' must be among": lambda: plain(subgraph_type="both"),
    "'temporal_strategy' must be": lambda: plain(time_attr="time", temporal_strategy="first"),
    "none has 'date'": lambda: typed(time_attr="date"),
    "both have 'time'": lambda: typed(
        data=changed(typed_graph(), CITES, time=torch.ones(150)), time_attr="time"
    ),
    "'time_attr' is not set": lambda: plain(input_time=torch.ones(60)),
    "'input_time' must have shape [60]": lambda: plain(input_time=torch.ones(9), time_attr="time"),
    "needs 'input_time'": lambda: plain(time_attr="edge_time"),
    "'time' must not be NaN": lambda: plain(
        data=changed(plain_graph(), time=torch.full((60,), NAN)), time_attr="time"
    ),
    "'weight_attr' is 'x', which no edge type has": lambda: typed(weight_attr="x"),
    "not negative, but it has -1.0": lambda: plain(
        data=changed(plain_graph(), edge_weight=-torch.ones(300)), weight_attr="edge_weight"
    ),
    "'is_sorted' is true, but the destinations": lambda: plain(is_sorted=True),
    "the times of a destination's edges fall at edge 2": lambda: plain(
        data=Data(
            edge_index=edges([0, 1, 2], [0, 1, 1]), time=torch.tensor([9, 5, 1]), num_nodes=3
        ),
        time_attr="time",
        is_sorted=True,
    ),
    "among ['uniform'] without a 'time_attr'": lambda: plain(temporal_strategy="last"),
    "'pad' tries out a copy": lambda: plain(batch_sampler=([i] for i in range(3)), pad=True),
    "'device' is cuda:99": lambda: plain(device="cuda:99"),
    "but it has ['z']": lambda: plain(keep_on_host=["z"]),
    "'neighbor_sampler' must be for a graph of the nodes {'node': 60}": lambda: plain(
        neighbor_sampler=typed().node_sampler
    ),
    "'distributed' chooses the seeds": lambda: plain(distributed=True, sampler=range(3)),
    "destination in 'edge_label_index' must be among the 70 nodes of type 'item'": lambda: links(
        edge_label_index=(WRITES, edges([0], [70]))
    ),
    "must be an edge type": lambda: links(edge_label_index=None),
    "or a pair of one and its links": lambda: links(edge_label_index=(WRITES, None, None)),
    "'neg_sampling' is 'both'": lambda: links(neg_sampling="both"),
    "but it has 'itm'": lambda: links(edge_label_index=("user", "writes", "itm")),
    "must have links": lambda: links(edge_label_index=("user", "likes", "item")),
    "'edge_label' must have shape [200]": lambda: links(edge_label=torch.ones(3)),
    "'edge_label_time' is not set": lambda: links(time_attr="time"),
    "'dst_weight' of 'neg_sampling' must have shape [70]": lambda: links(
        neg_sampling={"mode": "binary", "dst_weight": torch.ones(40)}
    ),
    "'data' must have node types": lambda: hgt(data=plain_graph()),
    "'num_samples' must have a count": lambda: hgt(num_samples={"user": [1]}),
}


@pytest.mark.parametrize("cause", CASES, ids=range(len(CASES)))
def test_a_bad_argument(cause):
    with pytest.raises((TypeError, ValueError), match=rf"Loader: .*{re.escape(cause)}"):
        CASES[cause]()


def test_a_misspelt_type_is_not_added_to_the_data():
    data = typed_graph()
    with pytest.raises(ValueError, match="usr"):
        typed(data=data, input_nodes="usr")
    assert data.node_types == ["user", "item", "shop"]


def test_a_graph_that_has_changed_its_size():
    loader = plain()
    loader.data.update({"edge_index": edges([0], [1]), "edge_attr": torch.ones(1)})
    with pytest.raises(ValueError, match=r"a row for each of the 300 edges .* but it has 1$"):
        iter(loader)


def test_ranks_without_a_process_group(monkeypatch):
    assert len(plain(distributed=True, shuffle=True)) == 60
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="Call init_process_group first"):
        plain(distributed=True)
