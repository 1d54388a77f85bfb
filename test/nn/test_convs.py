"""The convolutions on their own, against PyG's."""

import functools

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_sparse_tensor
from twins import assert_agree, edges, results, twins

import pyg_lib
from pyg_lib.nn import _dense, accelerate, report

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
N, E, K, M = 13, 60, 5, 3
LAYERS = {
    "SAGEConv": functools.partial(stock.SAGEConv, K, M),
    "GraphConv": functools.partial(stock.GraphConv, K, M),
    "GCNConv": functools.partial(stock.GCNConv, K, M),
    "GINConv": lambda **options: stock.GINConv(stock.MLP([K, 4, M], norm=None), **options),
    "LGConv": stock.LGConv,
}
WEIGHTED = "GraphConv", "GCNConv", "LGConv"
each_layer = pytest.mark.parametrize("name", LAYERS)
each_reduction = pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min"])


@pytest.fixture
def device(anywhere):
    return anywhere


def weights(device):
    return (torch.rand(E, device=device, dtype=torch.float64) + 0.1).requires_grad_()


@each_layer
@each_reduction
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_reductions(device, features, name, aggr, flow, order):
    layers, graph = twins(LAYERS[name](aggr=aggr, flow=flow), device), edges(E, N, N, device)
    assert_agree(*layers, features(N, K), graph, order=order)
    if name == "GraphConv":
        assert_agree(*layers, features(N, K), graph, weights(device), order=order)


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "GINConv"])
@pytest.mark.parametrize("aggr", ["max", "min"])
def test_ties_share_the_gradient_as_in_pyg(device, features, name, aggr):
    x = features(N, K).detach().round().requires_grad_()
    assert_agree(*twins(LAYERS[name](aggr=aggr), device), x, edges(E, N, N, device))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SAGEConv", {"normalize": True}),
        ("SAGEConv", {"root_weight": False, "bias": False}),
        ("SAGEConv", {"project": True}),
        ("SAGEConv", {"aggr": stock.MaxAggregation()}),
        ("GraphConv", {"bias": False}),
        ("GCNConv", {}),
        ("GCNConv", {"decomposed_layers": 2}),
        ("GCNConv", {"improved": True}),
        ("GCNConv", {"add_self_loops": False}),
        ("GCNConv", {"normalize": False, "bias": False}),
        ("GCNConv", {"aggr": "mean"}),
        ("GINConv", {"eps": 0.3, "train_eps": True}),
        ("LGConv", {}),
        ("LGConv", {"normalize": False}),
    ],
    ids=str,
)
def test_options(device, features, name, options):
    layers, graph = twins(LAYERS[name](**options), device), edges(E, N, N, device)
    assert_agree(*layers, features(N, K), graph)
    if name in WEIGHTED:
        # Which of two loops at a node keeps its weight is open on a GPU.
        graph = torch.cat([graph[:, graph[0] != graph[1]], graph.new_tensor([[2], [2]])], 1)
        assert_agree(*layers, features(N, K), graph, weights(device)[: graph.shape[1]], order=2)


def test_a_cached_gcn_keeps_its_first_graph(device, features):
    layers = twins(stock.GCNConv(K, M, cached=True), device)
    for _ in range(2):
        assert_agree(*layers, features(N, K), edges(E, N, N, device))
    assert_close(*(layer._cached_edge_index for layer in layers))


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "GINConv"])
@each_reduction
def test_bipartite(device, features, name, aggr):
    layers, graph = twins(LAYERS[name](aggr=aggr), device), edges(E, N, 7, device)
    assert_agree(*layers, (features(N, K), features(7, K)), graph)
    assert_agree(*layers, (features(N, K), None), graph)
    assert_agree(*layers, (features(N, K), None), graph, kwargs={"size": (N, 9)})


@each_layer
@each_reduction
@pytest.mark.parametrize("nodes", [0, N])
def test_no_edges(device, features, name, aggr, nodes):
    graph = torch.zeros(2, 0, dtype=torch.int64, device=device)
    assert_agree(*twins(LAYERS[name](aggr=aggr), device), features(nodes, K), graph)


@each_layer
@pytest.mark.parametrize("aggr", ["sum", "mean"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_matrix_weighs_by_its_values(device, features, name, aggr, layout):
    graph, values = edges(E, N, N, device), weights(device).detach()
    matrix = to_torch_sparse_tensor(graph.flip(0), values, (N, N), layout=layout)
    assert_agree(*twins(LAYERS[name](aggr=aggr), device), features(N, K), matrix)


@pytest.mark.parametrize("change", [("aggr", "sum"), ("aggr_module", stock.aggr.SumAggregation())])
def test_a_sparse_product_follows_the_name_of_the_aggregation(device, change):
    layers, graph = twins(stock.GraphConv(K, M, "mean"), device), edges(E, N, N, device)
    for layer in layers:
        setattr(layer, *change)
    matrix = to_torch_sparse_tensor(graph, size=N, layout=torch.sparse_csr)
    by_column = EdgeIndex(graph, sparse_size=(N, N)).sort_by("col")[0]
    for each in matrix, by_column:
        assert_close(*(layer.float()(torch.ones(N, K, device=device), each) for layer in layers))


def test_a_matrix_by_columns_and_the_gradient_of_its_values(device, features):
    layers, graph = twins(stock.SAGEConv(K, M, aggr="sum"), device), edges(E, N, 7, device)
    matrix = to_torch_sparse_tensor(graph.flip(0), weights(device).detach(), (7, N))
    x = features(N, K), features(7, K)
    assert_close(layers[1](x, matrix.to_sparse_csc()), layers[0](x, matrix))
    assert_agree(*layers, x, matrix.to_sparse_csr().requires_grad_())


@each_layer
@pytest.mark.parametrize("order", [None, "row", "col"])
def test_an_edge_index(device, features, name, order):
    graph = EdgeIndex(edges(E, N, N, device), sparse_size=(N, N))
    graph = graph if order is None else graph.sort_by(order)[0]
    stock_layer, fused = twins(LAYERS[name](), device)
    x = features(N, K)
    assert_close(results(fused, (x, graph)), results(stock_layer, (x, graph.as_tensor())))
    assert report(fused)[0].fused


@pytest.mark.parametrize("kind", [stock.GraphSAGE, stock.GCN, stock.GIN])
def test_pygs_models_with_trimming(device, features, kind):
    graph = torch.cat([edges(9, 7, 3, device), edges(20, N, 7, device)], 1)
    hops = {"num_sampled_nodes_per_hop": [3, 4, N - 7], "num_sampled_edges_per_hop": [9, 20]}
    models = twins(kind(-1, 4, 2), device)
    for kwargs in None, hops:
        assert_agree(*models, features(N, K), graph, kwargs=kwargs)


def test_light_gcn(device):
    assert_agree(*twins(stock.LightGCN(N, 4, 3), device), edges(E, N, N, device))


@each_layer
def test_edges_that_change_in_place_are_seen(device, features, name):
    layers, x, graph = twins(LAYERS[name](), device), features(N, K), edges(E, N, N, device)
    assert_agree(*layers, x, graph)
    graph.data[0] = graph[0].flip(0)
    assert_agree(*layers, x, graph)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [1, 6, 32, 300])
@each_reduction
def test_hubs_in_every_dtype(device, dtype, width, aggr):
    """Small integers, so that only the last division rounds."""
    graph = edges(6000, 3000, 40, device).int()
    x = torch.randint(-2, 3, (3000, width), device=device).double().requires_grad_()
    factors = torch.randint(-1, 3, (6000,), device=device).double().requires_grad_()
    found = []
    for layer, kind in zip(
        twins(stock.LGConv(False, aggr=aggr), device), (x.dtype, dtype), strict=True
    ):
        out = layer(x.to(kind), graph.long() if kind == x.dtype else graph, factors.to(kind))
        found.append([t.double() for t in (out, *torch.autograd.grad(out.sum(), (x, factors)))])
    for expected, actual in zip(*found, strict=True):
        bound = 2 * torch.finfo(dtype).eps * float(expected.detach().abs().max())
        assert_close(actual, expected, rtol=0, atol=bound)


@each_layer
@pytest.mark.parametrize(("row", "value"), [(0, N), (1, N + 2), (0, -1), (1, 2**32)])
def test_a_bad_id(device, features, name, row, value):
    graph = edges(E, N, N, device)
    graph[row, 17] = value
    role = ["source", "destination"][row]
    text = rf"^{name}: each {role} .* \[0, {N}\), but that of edge 17 is {value}$"
    with pytest.raises(IndexError, match=text):
        twins(LAYERS[name](), device)[1](features(N, K), graph)


@pytest.mark.parametrize("options", [{"aggr": "mean"}, {"cached": True}], ids=str)
@pytest.mark.parametrize("row", [0, 1])
def test_a_bad_id_is_found_before_pyg_normalizes(device, features, options, row):
    graph, edge_type = edges(E, N, N, device), ("a", "to", "a")
    graph[row, 17] = N
    _, fused = twins(stock.HeteroConv({edge_type: stock.GCNConv(K, M, **options)}), device)
    with pytest.raises(IndexError, match=rf"\('a', 'to', 'a'\): GCNConv: .* edge 17 is {N}$"):
        fused({"a": features(N, K)}, {edge_type: graph})


def hook(layer):
    layer.register_message_forward_hook(lambda _, inputs, out: 2 * out)


def replace(layer):
    layer.update = lambda inputs: inputs + 1


@each_layer
@pytest.mark.parametrize("change", [hook, replace])
def test_a_watched_layer_takes_pygs_steps(device, features, name, change):
    layers = twins(LAYERS[name](), device)
    for layer in layers:
        change(layer)
    assert_agree(*layers, features(N, K), edges(E, N, N, device), is_fused=False)


def test_what_no_kernel_takes_stays_right(device, features):
    graph = edges(E, N, N, device)
    for aggr in "std", ["mean", "max"]:
        assert_agree(
            *twins(stock.SAGEConv(K, M, aggr), device), features(N, K), graph, is_fused=False
        )
    assert_agree(*twins(stock.GCNConv(K, M), device), features(2, N, K), graph, is_fused=False)
    layers = twins(stock.SAGEConv(K, M, project=True, flow="target_to_source"), device)
    assert_agree(*layers, features(N, K), graph, is_fused=False)


def test_a_subclass_of_ours_keeps_its_message(device, features):
    def doubling(base):
        class Doubling(base):
            def message(self, x_j):
                return 2 * x_j

        return Doubling(K, M).to(device, torch.float64)

    layers = doubling(stock.SAGEConv), doubling(pyg_lib.nn.SAGEConv)
    layers[1].load_state_dict(layers[0].state_dict())
    assert_agree(*layers, features(N, K), edges(E, N, N, device), is_fused=False)


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "GCNConv"])
def test_a_layer_imported_from_here_can_take_pygs_steps(device, features, name):
    layers = [getattr(home, name)(K, M, aggr="var") for home in (stock, pyg_lib.nn)]
    layers[1].load_state_dict(layers[0].state_dict())
    layers = [layer.to(device, torch.float64) for layer in layers]
    assert_agree(*layers, features(N, K), edges(E, N, N, device), is_fused=False)


def test_large_products_take_our_kernels(device, monkeypatch):
    monkeypatch.setattr(_dense, "_LEAST_WORK", {device.type: 1})
    layers = [layer.float() for layer in twins(stock.SAGEConv(K, M), device)]
    x, graph = torch.randn(N, K, device=device, requires_grad=True), edges(E, N, N, device)
    assert_agree(*layers, x, graph)
    assert "SegmentMatmul" in repr(layers[1](x, graph).grad_fn.next_functions[0][0])


@each_layer
@pytest.mark.parametrize("aggr", ["sum", "max"])
def test_no_row_for_each_edge(features, name, aggr):
    """The profiler sees every allocation, and does not change the path."""
    count, device = 50_000, features(1).device
    if pyg_lib.config.backend == "reference":
        pytest.skip("the fallback takes batches of this size")
    layer = accelerate(LAYERS[name](aggr=aggr)).to(device, torch.float64)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        layer(features(N, K), edges(count, N, N, device).contiguous()).sum().backward()
    sizes = [
        max(e.self_cpu_memory_usage, e.self_device_memory_usage) for e in profile.function_events
    ]
    assert count < max(sizes) < 8 * M * count


@each_layer
def test_function_transforms(device, features, name):
    graph, x = edges(E, N, N, device), features(N, K).detach()
    found = [
        (
            torch.func.jacrev(lambda x, layer=layer: layer(x, graph))(x),
            torch.func.jvp(lambda x, layer=layer: layer(x, graph), (x,), (x.cos(),)),
            torch.func.vmap(lambda x, layer=layer: layer(x, graph))(torch.stack([x, 2 * x])),
        )
        for layer in twins(LAYERS[name](), device)
    ]
    assert_close(*found)


@each_layer
def test_autocast_gives_pygs_dtype(device, name):
    x, graph = torch.randn(N, K, device=device), edges(E, N, N, device)
    with torch.autocast(device.type, torch.bfloat16):
        outs = [layer.float()(x, graph) for layer in twins(LAYERS[name](), device)]
    assert_close(*outs, atol=0.05, rtol=0.02)
