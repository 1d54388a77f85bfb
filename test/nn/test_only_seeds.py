"""`only_seeds` keeps the seeds' results and all gradients of the stock model, with less work."""

import copy
import warnings
from contextlib import nullcontext

import pytest
import torch
from oracle import raises
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

from pyg_lib.nn import _cuts, accelerate, only_seeds

pytestmark = pytest.mark.usefixtures("stock_loops")

WIDTH = 4
NODES = {"user": 300, "item": 200, "shop": 90, "city": 40}
EDGE_TYPES = [
    *[("user", "knows", "user"), ("item", "sold_to", "user"), ("user", "buys", "item")],
    *[("shop", "sells", "item"), ("city", "has", "shop"), ("shop", "in", "city")],
]
METADATA = list(NODES), EDGE_TYPES


@pytest.fixture(autouse=True)
def every_cut_pays(monkeypatch):
    monkeypatch.setattr(_cuts, "_LEAST_SAVED", {"cpu": 1, "cuda": 1})


def plain_batch(device, hops=3, loader=NeighborLoader, **options):
    data = Data(torch.randn(400, WIDTH).double(), torch.randint(400, (2, 3000)))
    data.edge_weight, data.edge_attr = torch.rand(3000).double(), torch.randn(3000, 2).double()
    data.edge_type = torch.randint(3, (3000,))
    return next(iter(loader(data, [3] * hops, batch_size=5, **options))).to(device)


def typed_batch(device, hops=3):
    data = HeteroData({key: {"x": torch.randn(n, WIDTH).double()} for key, n in NODES.items()})
    for key in EDGE_TYPES:
        data[key].edge_index = torch.stack([torch.randint(NODES[end], (900,)) for end in key[::2]])
        data[key].edge_attr = torch.rand(900).double()
    return next(iter(NeighborLoader(data, [2] * hops, input_nodes="user", batch_size=5))).to(device)


class Stack(torch.nn.Module):
    """With a skip, which needs every layer to keep its shape."""

    def __init__(self, make, depth=3):
        super().__init__()
        self.convs = torch.nn.ModuleList(make() for _ in range(depth))

    def forward(self, x, *graph, **more):
        for conv in self.convs:
            out = conv(x, *graph, **more)
            x = {k: out[k].tanh() + x[k] for k in x} if isinstance(x, dict) else out.tanh() + x
        return x


def outcome(model, batch, names, context):
    """All rows of the seeds' type, and the gradients of a loss on the seeds."""
    is_typed = isinstance(batch, HeteroData)
    x = copy.deepcopy(batch.x_dict if is_typed else batch.x)
    leaves = [each.requires_grad_() for each in (x.values() if is_typed else [x])]
    names = "edge_index", *names
    with context:
        out = model(x, *(batch.collect(name) if is_typed else batch[name] for name in names))
    out, store = (out["user"], batch["user"]) if is_typed else (out, batch)
    seeds = out[: store.num_sampled_nodes[0]]
    seeds.sin().sum().backward()
    grads = [each.grad for each in (*leaves, *model.parameters())]
    model.zero_grad()
    return out, (seeds, grads)


def check(stock, batch, *names, skips_rows=True, because=None, **options):
    stock = stock.double().to(batch.edge_stores[0].edge_index.device)
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    fused = accelerate(copy.deepcopy(stock))
    whole, expected = outcome(stock, batch, names, nullcontext())
    for _ in range(2):  # The second call runs on what the layers remember.
        with pytest.warns(match=because) if because else warnings.catch_warnings():
            if not because:
                warnings.filterwarnings("error", "only_seeds")
            out, found = outcome(fused, batch, names, only_seeds(fused, batch, **options))
        assert_close(found, expected)
        assert out.shape == whole.shape
        assert torch.allclose(out, whole) != skips_rows
    assert_close(outcome(fused, batch, names, nullcontext())[0], whole)


LAYERS = {
    "sage": (lambda: nn.SAGEConv(WIDTH, WIDTH, project=True),),
    "graph": (lambda: nn.GraphConv(WIDTH, WIDTH, "max"), "edge_weight"),
    "gcn": (lambda: nn.GCNConv(WIDTH, WIDTH), "edge_weight"),
    "gin": (lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH), train_eps=True),),
    "lg": (nn.LGConv,),
    "gat": (lambda: nn.GATConv(WIDTH, 2, heads=2, edge_dim=2, residual=True), "edge_attr"),
    "gatv2": (lambda: nn.GATv2Conv(WIDTH, 2, heads=2, share_weights=True),),
    "transformer": (lambda: nn.TransformerConv(WIDTH, 2, heads=2, edge_dim=2), "edge_attr"),
    "rgcn": (lambda: nn.RGCNConv(WIDTH, WIDTH, 3), "edge_type"),
    "fast_rgcn": (lambda: nn.FastRGCNConv(WIDTH, WIDTH, 3), "edge_type"),
    "rgat": (lambda: nn.RGATConv(WIDTH, 2, 3, heads=2), "edge_type"),
}


def gat(**options):
    return nn.GATConv((WIDTH, WIDTH), 2, heads=2, **{"add_self_loops": False} | options)


def hetero(make, **options):
    return lambda: nn.HeteroConv({key: make(key) for key in EDGE_TYPES}, **options)


TYPED_LAYERS = {
    "sage": (hetero(lambda _: nn.SAGEConv(WIDTH, WIDTH)),),
    "weights": (hetero(lambda _: nn.GraphConv(WIDTH, WIDTH), aggr="max"), "edge_attr"),
    "gat": (hetero(lambda key: gat(add_self_loops=key[0] == key[2])),),
    "edge_features": (hetero(lambda _: gat(edge_dim=1)), "edge_attr"),
    "transformer": (hetero(lambda _: nn.TransformerConv(WIDTH, 2, heads=2)),),
    "mixed": (hetero(lambda key: nn.GCNConv(WIDTH, WIDTH) if key[0] == key[2] else gat()),),
    "hgt": (lambda: nn.HGTConv(WIDTH, WIDTH, METADATA, heads=2),),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer(device, name):
    make, *names = LAYERS[name]
    check(Stack(make), plain_batch(device), *names)


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPED_LAYERS)
def test_each_typed_layer(device, name):
    make, *names = TYPED_LAYERS[name]
    check(Stack(make), typed_batch(device), *names)


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "hops"), [(1, 1), (1, 3), (2, 3), (4, 2), (3, 1)])
def test_a_model_of_another_depth_than_its_sample(device, layers, hops):
    check(nn.GraphSAGE(WIDTH, WIDTH, layers, jk="cat"), plain_batch(device, hops))
    check(nn.to_hetero(nn.GraphSAGE(WIDTH, WIDTH, layers), METADATA), typed_batch(device, hops))


def test_each_layer_gets_only_what_later_ones_read(device):
    batch, seen = plain_batch(device), []
    model = accelerate(Stack(lambda: nn.GINConv(torch.nn.Tanh()))).to(device)
    for conv in model.convs:
        conv.nn.register_forward_pre_hook(lambda _, args: seen.append(len(args[0])))
    with only_seeds(model, batch):
        model(batch.x, batch.edge_index)
    assert seen == [sum(batch.num_sampled_nodes[:hops]) for hops in (3, 2, 1)]


@pytest.mark.parametrize("options", [{"disjoint": True}, {"loader": LinkNeighborLoader}])
def test_other_batches(device, options):
    check(nn.GraphSAGE(WIDTH, WIDTH, 3), plain_batch(device, **options))


@pytest.mark.parametrize("norm", ["batch_norm", "graph_norm", "layer_norm"])
def test_statistics_over_rows_take_all_rows(device, norm):
    model = nn.GraphSAGE(WIDTH, WIDTH, 2, norm=norm)
    check(model, plain_batch(device), skips_rows=False, because="norms.0.* takes statistics")


def test_learnt_statistics_do_not(device):
    check(nn.GraphSAGE(WIDTH, WIDTH, 2, norm="batch_norm").eval(), plain_batch(device))


def test_layers_that_may_read_any_row(device):
    for last in nn.APPNP(3, 0.1), nn.SAGEConv(WIDTH, WIDTH, flow="target_to_source"):
        model = Stack(LAYERS["sage"][0], 2)
        model.convs.append(last)
        check(model, plain_batch(device), skips_rows=False, because="in convs.2 is not fused")
    model = Stack(hetero(lambda _: gat()), 2)
    for conv in model.convs:
        conv.convs[EDGE_TYPES[1]].add_self_loops = True
    check(model, typed_batch(device), skips_rows=False, because="join unrelated nodes")


def test_counts_that_do_not_describe_the_edges(device):
    shuffled, longer, without = (plain_batch(device) for _ in range(3))
    shuffled.edge_index = shuffled.edge_index.flip(1)
    longer.edge_index = torch.cat([longer.edge_index, longer.edge_index.flip(0)], 1)
    del without.num_sampled_edges
    for batch in shuffled, longer, without:
        check(nn.GraphSAGE(WIDTH, WIDTH, 2), batch, skips_rows=False, because="num_sampled_edges")


class Again(Stack):
    def forward(self, x, edge_index):
        return super().forward(super().forward(x, edge_index), edge_index)


def test_a_layer_that_is_used_again_needs_the_depth(device):
    model, batch = Again(LAYERS["sage"][0], 1), plain_batch(device)
    check(model, batch, depth=2)
    with raises("graph layers are called more than 1 times"), only_seeds(accelerate(model), batch):
        model(batch.x, batch.edge_index)
    assert not any(each._forward_pre_hooks or each._forward_hooks for each in model.modules())


def test_other_edges_come_too_late_after_a_cut(device):
    model, batch = accelerate(Stack(LAYERS["sage"][0], 2)).double().to(device), plain_batch(device)
    other, (first, second) = batch.edge_index.flip(0), model.convs
    expected = second(first(batch.x, other), batch.edge_index)[:5]
    with pytest.warns(match="other edges"), only_seeds(model, batch):
        assert_close(second(first(batch.x, other), batch.edge_index)[:5], expected)
    with raises("all rows are needed after all, since a SAGEConv"), only_seeds(model, batch):
        second(first(batch.x, batch.edge_index), other)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints_recompute_the_same_steps(device, use_reentrant):
    batch = plain_batch(device)
    model = accelerate(Stack(lambda: gat(dropout=0.5), 2)).double().to(device)
    x, grads = batch.x.requires_grad_(), []
    for context in nullcontext(), only_seeds(model, batch):
        torch.manual_seed(1)
        with context:
            checkpoint(model, x, batch.edge_index, use_reentrant=use_reentrant)[:5].sum().backward()
        grads.append(x.grad)
        x.grad = None
    assert_close(*grads)


class Directions(Stack):
    def __init__(self):
        super().__init__(TYPED_LAYERS["sage"][0], 2)
        self.head = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x, edges):
        for conv in self.convs:
            x = {k: self.head(v / v.norm(dim=1, keepdim=True)) for k, v in conv(x, edges).items()}
        return x


def test_skipped_rows_bring_no_nan_into_the_gradients(device):
    check(Directions(), typed_batch(device))


def test_features_with_the_nodes_along_another_axis(device):
    batch = plain_batch(device, 2)
    batch.x = batch.x.expand(len(batch.x), -1, -1).contiguous()
    check(nn.GraphSAGE(WIDTH, WIDTH, 1), batch, skips_rows=False, because="lack a row for each")


def test_a_small_batch_runs_as_it_is(device, monkeypatch):
    monkeypatch.setitem(_cuts._LEAST_SAVED, device.type, 4000)
    check(nn.GraphSAGE(WIDTH, WIDTH, 2, norm="batch_norm"), plain_batch(device), skips_rows=False)


def test_bad_arguments(device):
    model, batch = nn.SAGEConv(WIDTH, WIDTH), plain_batch(device)
    with raises("'batch' must be a Data or a HeteroData, but it is {}", TypeError):
        only_seeds(model, {}).__enter__()
    with raises("'model' must be a torch.nn.Module, but it is None", TypeError):
        only_seeds(None, batch).__enter__()
    with raises("'depth' must be at least 1, but it is 0", ValueError):
        only_seeds(model, batch, 0).__enter__()
