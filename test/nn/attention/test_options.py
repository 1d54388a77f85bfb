"""The attention layers' options and inputs, against PyG's."""

import functools

import pytest
import torch
import torch_geometric.nn as stock
from attention_layers import (
    GATS,
    NAMES,
    WEIGHTS,
    C,
    D,
    E,
    H,
    K,
    N,
    assert_weights_agree,
    each_flow,
    each_gat,
    each_layer,
    out_and_weights,
)
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_sparse_tensor
from twins import assert_agree, edges, results, twins

from pyg_lib.nn import _dense, accelerate, report

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:The usage of `scatter")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in NAMES),
        *((name, {"concat": False, "aggr": "mean"}) for name in NAMES),
        *((name, {"heads": 1, "bias": False, "flow": "target_to_source"}) for name in NAMES),
        *((name, {"dropout": 0.4}) for name in NAMES),
        *((name, {"width": -1}) for name in NAMES),
        *((name, {"width": (-1, -1), "residual": True}) for name in GATS),
        *((name, {"add_self_loops": False, "negative_slope": -0.5}) for name in GATS),
        ("GATv2Conv", {"share_weights": True}),
        ("TransformerConv", {"root_weight": False}),
        ("TransformerConv", {"beta": True}),
        ("TransformerConv", {"beta": True, "concat": False, "width": (-1, -1)}),
    ],
    ids=str,
)
def test_options(layers, features, graph, name, options):
    pair, inputs = layers(name, **options), (features(N, K), graph())
    for _ in range(1 + ("width" in options)):
        assert_agree(*pair, *inputs, order=2)
    assert_weights_agree(*pair, *inputs)
    assert_agree(*(layer.eval() for layer in pair), *inputs)


@each_layer
def test_every_backend(anywhere, name):
    x, edge_attr = (torch.randn(n, K, device=anywhere).double().requires_grad_() for n in (N, E))
    pair = twins(getattr(stock, name)(K, C, H, edge_dim=K), anywhere)
    assert_agree(*pair, x, edges(E, N, N, anywhere), edge_attr)


@each_layer
@each_flow
@pytest.mark.parametrize("edge_dim", [D, pytest.param(-1, marks=pytest.mark.slow)])
def test_edge_features(layers, features, graph, name, flow, edge_dim):
    pair = layers(name, edge_dim=edge_dim, flow=flow, dropout=0.3)
    inputs = features(N, K), graph(), features(E, D)
    assert_weights_agree(*pair, *inputs)
    assert_agree(*pair, *inputs)
    assert_agree(*(layer.eval() for layer in pair), *inputs, order=2)


@pytest.mark.parametrize(
    "fill", ["add", "mean", "min", "max", "mul", None, 2, 0.5, torch.arange(D)], ids=str
)
def test_every_fill_value(layers, features, graph, fill):
    for name in GATS:
        pair = layers(name, edge_dim=D, fill_value=fill)
        assert_agree(*pair, features(N, K), graph(), features(E, D))


@pytest.mark.slow
@each_gat
def test_odd_edge_features(layers, features, graph, device, name):
    x, edge_index = features(N, K), graph()
    for fill in "mean", torch.arange(N):
        assert_agree(*layers(name, edge_dim=1, fill_value=fill), x, edge_index, features(E))
    assert_agree(*layers(name, edge_dim=D), x, edge_index)
    alike = features(N, D).detach()[edge_index[1]]
    assert_agree(*layers(name, edge_dim=D, fill_value="any"), x, edge_index, alike)
    alike[edge_index[0] == edge_index[1]] = torch.nan
    assert_agree(*layers(name, edge_dim=D), x, edge_index, alike)


def test_gat_ignores_features_that_it_has_no_weights_for(layers, features, graph):
    assert_agree(*layers("GATConv"), features(N, K), graph(), features(E, D))


@each_layer
@pytest.mark.parametrize("rows", [1, E - 1, E + 1])
def test_edge_features_must_have_a_row_for_each_edge(layers, features, graph, name, rows):
    text = rf"^{name}: 'edge_attr' must have a row for each of the {E} edges, .* \[{rows}, {D}\]$"
    with pytest.raises(RuntimeError, match=text):
        layers(name, edge_dim=D)[1](features(N, K), graph(), features(rows, D))


@each_layer
@pytest.mark.parametrize(("width", "destinations"), [(K, 7), ((K, 2), 7), ((K, 2), N + 4)], ids=str)
def test_bipartite(layers, features, graph, name, width, destinations):
    x = features(N, K), features(destinations, K if width == K else 2)
    pair = layers(name, width, **{"residual" if name in GATS else "beta": True})
    assert_agree(*pair, x, graph(N, destinations))
    assert_weights_agree(*pair, x, graph(N, destinations))


@pytest.mark.parametrize("add_self_loops", [False, True])
def test_gat_with_a_size(layers, features, graph, add_self_loops):
    pair = layers("GATConv", (K, 2), residual=True, edge_dim=D, add_self_loops=add_self_loops)
    for root, size in (None, None), (None, (N, 9)), (features(7, 2), (N, 7)):
        x = features(N, K), root
        assert_agree(*pair, x, graph(N, 7), features(E, D), kwargs={"size": size})
    with pytest.raises(ValueError, match="expected size 8"):
        pair[1](x, graph(N, 7), size=(N, 8))


@each_gat
def test_the_report_tells_of_loops_between_two_types(layers, features, graph, name):
    x, fused = features(N, K), layers(name)[1]
    fused((x, features(7, K)), graph(N, 7))
    assert report(fused)[0][3:] == (
        *(True, "its self-loops join unrelated nodes of two types"),
        "Pass add_self_loops=False",
    )
    fused((x, x[:7]), graph(N, 7))
    assert report(fused)[0][3:] == (True, "", "")


@pytest.mark.slow
@each_layer
@pytest.mark.parametrize("nodes", [0, N])
def test_no_edges(layers, features, graph, name, nodes):
    inputs = features(nodes, K), graph()[:, :0], features(0, D)
    for options in [{}] + [{"add_self_loops": False}] * (name in GATS):
        pair = layers(name, edge_dim=D, **options)
        assert_agree(*pair, *inputs)
        assert_weights_agree(*pair, *inputs)


@each_layer
def test_false_asks_for_weights_where_it_does_in_pyg(layers, features, graph, name):
    inputs = features(N, K), graph()
    assert_close(*(layer(*inputs, return_attention_weights=False) for layer in layers(name)))


@pytest.mark.slow
@each_layer
@pytest.mark.parametrize("order", [None, "col"])
def test_an_edge_index(layers, features, graph, name, order):
    edge_index = EdgeIndex(graph(), sparse_size=(N, N))
    edge_index = edge_index if order is None else edge_index.sort_by(order)[0]
    pair, x = layers(name), features(N, K)
    assert_agree(*pair, x, edge_index)
    expected, found = (layer(x, edge_index, **WEIGHTS)[1] for layer in pair)
    assert (type(found[0]), found[0].sparse_size()) == (EdgeIndex, expected[0].sparse_size())
    assert_close((found[0].as_tensor(), found[1]), (expected[0].as_tensor(), expected[1]))


@each_layer
def test_ids_in_int32(layers, features, graph, name):
    pair, x, edge_index = layers(name, edge_dim=K), features(N, K), graph()
    edge_attr = features(E, K)
    assert_close(pair[1](x, edge_index.int(), edge_attr), pair[0](x, edge_index, edge_attr))


@pytest.mark.slow
@each_layer
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_matrix(layers, features, graph, name, layout):
    x = features(N, K), features(7, K)
    matrix = to_torch_sparse_tensor(
        graph(N, 7).flip(0), features(E).detach(), (7, N), layout=layout
    )
    for options in [{}] + [{"add_self_loops": False}] * (name in GATS):
        pair = layers(name, dropout=0.3, **options)
        assert_agree(*pair, x, matrix)
        assert_weights_agree(*pair, x, matrix)


@each_layer
def test_rows_in_a_sparse_matrix_are_edge_features(layers, features, graph, name):
    matrix = to_torch_sparse_tensor(graph().flip(0), features(E, D).detach(), (N, N))
    assert_agree(*layers(name, edge_dim=D), features(N, K), matrix)


@pytest.mark.slow
@pytest.mark.parametrize("v2", [False, True])
def test_pygs_model_with_trimming(device, features, v2):
    edge_index = torch.cat([edges(9, 7, 3, device), edges(20, N, 7, device)], 1)
    hops = {"num_sampled_nodes_per_hop": [3, 4, N - 7], "num_sampled_edges_per_hop": [9, 20]}
    models = twins(stock.GAT(-1, 4, 2, 3, v2=v2, heads=H, edge_dim=D), device)
    for more in {}, hops:
        kwargs = {"edge_attr": features(29, D)} | more
        assert_agree(*models, features(N, K), edge_index, kwargs=kwargs)


@pytest.mark.parametrize("v2", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_training_with_dropout_follows_pyg(device, features, graph, v2):
    models = twins(stock.GAT(K, 8, 2, 3, v2=v2, heads=H, dropout=0.3), device)
    batches = [(features(N, K), graph(), torch.randint(3, (N,), device=device)) for _ in range(4)]
    losses = [], []
    for model, own in zip(models, losses, strict=True):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
        for x, edge_index, target in batches * 8:
            optimizer.zero_grad()
            own.append(torch.nn.functional.cross_entropy(model(x, edge_index), target))
            own[-1].backward()
            optimizer.step()
    assert_close(*losses)
    assert_close(*(model.state_dict() for model in models))
    assert all(row.fused for row in report(models[1]))


TYPES = [("a", "to", "b"), ("b", "to", "a"), ("a", "in", "a")]


def hetero_conv(make):
    return stock.HeteroConv({each: make() for each in TYPES})


class Wrapped(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def to_hetero(make):
    return stock.to_hetero(Wrapped(make()), (["a", "b"], TYPES))


@each_layer
@pytest.mark.parametrize("build", [hetero_conv, pytest.param(to_hetero, marks=pytest.mark.slow)])
def test_each_edge_type_is_fused(device, features, graph, name, build):
    options = {"add_self_loops": False} if name in GATS else {}
    make = functools.partial(getattr(stock, name), (-1, -1), C, H, dropout=0.3, **options)
    models, xs = twins(build(make), device), {"a": features(N, K), "b": features(7, 2)}
    graphs = {each: graph(len(xs[each[0]]), len(xs[each[2]])) for each in TYPES}
    for _ in range(2):
        assert_agree(*models, xs, graphs, read=lambda out: out["a"])
    graphs[TYPES[1]][0, 0] = 7
    with pytest.raises(IndexError, match=rf"b.+to.+a.*: {name}: each source .* \[0, 7\)"):
        models[1](xs, graphs)


@each_layer
@pytest.mark.parametrize(("row", "value"), [(0, N), (1, -1), (1, 2**32)])
def test_a_bad_id(layers, features, graph, name, row, value):
    edge_index = graph()
    edge_index[row, 17] = value
    with pytest.raises(IndexError, match=rf"^{name}: each .* but that of edge 17 is {value}$"):
        layers(name, edge_dim=D)[1](features(N, K), edge_index, features(E, D))


@each_layer
def test_large_products_take_our_kernels(layers, device, graph, monkeypatch, name):
    """The errors are those of float32, against float64."""
    monkeypatch.setattr(_dense, "_LEAST_WORK", {device.type: 1})
    (reference, fused), x, edge_index = layers(name), torch.randn(N, K, device=device), graph()
    exact = results(reference, (x.double(), edge_index))
    found = results(fused.float(), (x, edge_index))
    assert_close(found, exact, check_dtype=False, atol=2e-5, rtol=1e-4)


@each_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("concat", [False, True])
def test_autocast_gives_pygs_dtypes(layers, device, graph, name, dtype, concat):
    pair = layers(name, bias=False, concat=concat, edge_dim=D)
    x, edge_attr = (torch.randn(*shape, device=device, dtype=dtype) for shape in ((N, K), (E, D)))
    with torch.autocast(device.type, torch.bfloat16):
        found = [layer.to(dtype)(x, graph(), edge_attr, **WEIGHTS) for layer in pair]
    expected, actual = ([each.dtype for each in out_and_weights(own)] for own in found)
    assert actual == expected


@each_layer
def test_float16_weights_into_a_hub_sum_to_one(device, name):
    count = 70_000
    layer = accelerate(getattr(stock, name)(K, C, H)).to(device, torch.float16)
    x = torch.randn(50, K, device=device).half() / 8
    edge_index = torch.randint(1, 50, (2, count), device=device)
    edge_index[1] = 0
    out, (edge_index, weights) = layer(x, edge_index, **WEIGHTS)
    assert out.dtype == weights.dtype == torch.float16
    total = weights[edge_index[1] == 0].double().sum(0)
    # Each weight is subnormal, and so rounded by up to 2 ** -25.
    assert_close(total, torch.ones_like(total), rtol=0, atol=count * 2**-25)


@pytest.mark.slow
@each_layer
def test_no_row_for_each_edge(device, features, name):
    """The profiler sees every allocation, and does not change the path."""
    count, width = 20_000 if device.type == "cpu" else 1_000_000, 16  # Above cuBLAS's workspace.
    layer = accelerate(getattr(stock, name)(K, width, H)).to(device, torch.float64)
    inputs = features(N, K), edges(count, N, N, device)
    layer(*inputs).sum().backward()  # The first product on a GPU allocates a workspace.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        layer(*inputs).sum().backward()
    sizes = [
        max(e.self_cpu_memory_usage, e.self_device_memory_usage) for e in profile.function_events
    ]
    assert count < max(sizes) < 8 * width * count


@each_layer
def test_a_negative_dropout(layers, features, graph, name):
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        layers(name, dropout=-0.1)[1](features(N, K), graph())


def test_frozen_projections_let_the_input_change_in_place(layers, features, graph):
    x, edge_index, found = features(N, H * C), graph(), []
    for layer in layers("GATConv", H * C):
        layer.lin.requires_grad_(False)
        out = x.clone()
        out += layer(out, edge_index)
        found.append(torch.autograd.grad(out.sin().sum(), [x, layer.att_src, layer.att_dst]))
    assert_close(*found)


@each_gat
def test_a_bad_id_after_removed_loops(layers, features, graph, name):
    edge_index = graph()
    edge_index[0, 17] = N
    with pytest.raises(IndexError, match=rf"^{name}: each source .* that of edge 17 is {N}$"):
        layers(name, dropout=0.3)[1](features(N, K), edge_index)
