"""The outputs of a layer share its autograd nodes, yet get the gradients of PyG's separate ones."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from twins import assert_agree, edges, results, twins

from pyg_lib.nn import report
from pyg_lib.ops._attention import flat_forward, flat_pooled
from pyg_lib.ops._graph import record

pytestmark = [
    pytest.mark.usefixtures("stock_loops"),
    pytest.mark.filterwarnings("ignore:There exist node types"),
]
slow = pytest.mark.slow

K = 4
NODES = {"a": 9, "b": 7, "c": 5}
# Only "b" reads "c". It is also a source of "a", whose output alone is used.
TYPES = [(s, f"to{i}", d) for i, (s, d) in enumerate(["ab", "cb", "aa", "ba", "bb", "cc"])]
METADATA = list(NODES), TYPES
GAT, GATV2 = (partial(kind, add_self_loops=False) for kind in (stock.GATConv, stock.GATv2Conv))


class One(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def for_each_type(kind, *args):
    return lambda: stock.HeteroConv({each: kind(K, *args) for each in TYPES})


MODELS = {
    "han": lambda: stock.HANConv(K, K, METADATA, heads=2),
    "hgt": lambda: stock.HGTConv(K, K, METADATA, heads=2),
    "hgt-narrow": lambda: stock.HGTConv(K, 2, METADATA),
    "sage": for_each_type(stock.SAGEConv, K),
    "max": for_each_type(stock.SAGEConv, K, "max", True),
    "gat": for_each_type(GAT, 2, 2),
    "gatv2": for_each_type(GATV2, 2, 2),
    "transformer": for_each_type(stock.TransformerConv, 2, 2),
    "to_hetero-sage": lambda: stock.to_hetero(One(stock.SAGEConv(K, K)), METADATA),
    "to_hetero-gat": lambda: stock.to_hetero(One(GAT((K, K), 2, 2)), METADATA),
}


@pytest.fixture
def device(anywhere):
    return anywhere


@pytest.fixture
def batch(features, device):
    xs = {name: features(rows, K) for name, rows in NODES.items()}
    return xs, {each: edges(17, NODES[each[0]], NODES[each[2]], device) for each in TYPES}


def assert_a_nan_stays_out(models, batch, key, order, equal_nan=False):
    """It stands in the features or the parameter `key`."""
    xs = {name: x.detach().clone().requires_grad_() for name, x in batch[0].items()}
    spoilt = [xs[key]] if key in xs else [model.get_parameter(key) for model in models]
    before = spoilt[0].detach().clone()
    for tensor in spoilt:
        tensor.detach().fill_(torch.nan)
    expected, found = (
        results(model, (xs, batch[1]), read=lambda out: out["a"], order=order) for model in models
    )
    assert_close((found[0]["a"], found[1]), (expected[0]["a"], expected[1]), equal_nan=equal_nan)
    assert all(row.fused for row in report(models[1]))
    for tensor in spoilt:
        tensor.detach().copy_(before)


@pytest.mark.parametrize("name", ["han", "gat"])
def test_a_nan_in_the_features_of_an_unused_output(name, device, batch):
    assert_a_nan_stays_out(twins(MODELS[name](), device), batch, "c", order=1)


@slow
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("name", "pools"),
    [*((name, False) for name in MODELS), ("gat", True), ("transformer", True)],
)
def test_a_nan_in_anything_that_gets_no_gradient(name, pools, order, device, batch, monkeypatch):
    monkeypatch.setattr(flat_forward, "pooling_pays", lambda *_: pools)
    models = twins(MODELS[name](), device)
    _, grads = results(models[0], batch, read=lambda out: out["a"])
    keys = [*dict(models[0].named_parameters()), *NODES]
    unused = [key for key, grad in zip(keys, grads, strict=True) if grad is None]
    assert unused
    for key in unused:
        assert_a_nan_stays_out(models, batch, key, order)


@slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("pools", [False, True])
def test_with_the_spare_pairs_of_a_cuda_graph(name, pools, device, batch, monkeypatch):
    monkeypatch.setattr(flat_forward, "pooling_pays", lambda *_: pools)
    for module in record, flat_pooled:
        monkeypatch.setattr(module, "is_capturing", lambda _: True)
    models = twins(MODELS[name](), device)
    assert_agree(*models, *batch, read=lambda out: out["a"])
    # PyG's own HGT attends for all outputs at once, and so spreads it to some gradients.
    assert_a_nan_stays_out(models, batch, "c", order=1, equal_nan=name.startswith("hgt"))


@slow
@pytest.mark.parametrize("name", ["gat", "gatv2", "transformer", "to_hetero-gat"])
@pytest.mark.parametrize("pools", [False, True])
@pytest.mark.parametrize("is_captured", [False, True])
def test_spare_pairs_do_not_pass_on_a_nan_in_the_first_node(
    name, pools, is_captured, device, batch, monkeypatch
):
    """On a sparse graph, the pairs at the sources are not counted."""
    monkeypatch.setattr(flat_forward, "pooling_pays", lambda *_: pools)
    for module in record, flat_pooled:
        monkeypatch.setattr(module, "is_capturing", lambda _: is_captured)
    xs, graphs = batch[0], {each: ids[:, [0, 0, 1]] for each, ids in batch[1].items()}
    for key in "ab":
        xs[key].detach()[0] = torch.nan
    models = twins(MODELS[name](), device)
    assert_close(*(results(m, (xs, graphs), read=lambda out: out["c"])[1] for m in models))


@pytest.mark.parametrize(
    "name", [name if name == "han" else pytest.param(name, marks=slow) for name in MODELS]
)
def test_each_pass_over_a_retained_graph_has_its_own_unused_outputs(name, device, batch):
    def gradients(model):
        out, leaves = model(*batch), list(model.parameters())
        options = {"retain_graph": True, "allow_unused": True}
        return [torch.autograd.grad(out[key].sin().sum(), leaves, **options) for key in "acba"]

    assert_close(*map(gradients, twins(MODELS[name](), device)))


@pytest.mark.parametrize("aggr", ["sum", pytest.param("max", marks=slow)])
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
def test_a_nan_in_the_edge_weights_of_an_unused_output(aggr, order, device, batch):
    weights = {each: torch.rand_like(ids[0].double()) for each, ids in batch[1].items()}
    weights[TYPES[0]][3] = torch.nan
    models = twins(for_each_type(stock.GraphConv, K, aggr)(), device)
    grads = (
        results(model, (*batch, weights), read=lambda out: out["a"], order=order)[1]
        for model in models
    )
    assert_close(*grads)


@pytest.mark.parametrize(
    "name", [name if name == "han" else pytest.param(name, marks=slow) for name in MODELS]
)
@pytest.mark.parametrize("empty", [False, pytest.param(True, marks=slow)])
def test_only_what_a_trained_tensor_reaches_needs_a_gradient(name, empty, device, batch):
    models = twins(MODELS[name](), device)
    xs, graphs = {key: x.detach() for key, x in batch[0].items()}, batch[1]
    if empty:
        xs["c"] = xs["c"].new_empty(0, K)
        graphs = {each: ids[:, :0] if "c" in each else ids for each, ids in graphs.items()}

    def trained_outputs(model, key):
        tensors = xs | dict(model.named_parameters())
        for each, tensor in tensors.items():
            tensor.requires_grad_(each == key)
        return {node for node, out in model(xs, graphs).items() if out.requires_grad}

    for key in None, *xs, *dict(models[0].named_parameters()):
        assert trained_outputs(models[1], key) == trained_outputs(models[0], key), key


def test_so_do_the_semantic_weights(device, batch):
    xs = {key: x.detach().requires_grad_(key == "c") for key, x in batch[0].items()}
    for model in twins(MODELS["han"]().requires_grad_(False), device):
        _, shares = model(xs, batch[1], True)
        assert {node for node, each in shares.items() if each.requires_grad} == {"b", "c"}
