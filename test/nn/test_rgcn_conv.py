import copy
import pickle
from unittest import mock

import pytest
import torch
import torch_geometric.nn as stock
from oracle import raises, random_edges
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_lib import nn
from pyg_lib.nn import rgcn_conv
from pyg_lib.ops import RelationPlan

NODES, RELATIONS = 20, 5
VARIANTS = [{}, {"num_bases": 3}, {"num_blocks": 2}, {"root_weight": False, "bias": False}]


@pytest.fixture
def edges(device):
    return random_edges(150, RELATIONS - 1, (NODES, NODES - 2), device)


@pytest.fixture
def fused_calls():
    with mock.patch.object(rgcn_conv, "relational_matmul", wraps=rgcn_conv.relational_matmul) as op:
        yield op


@pytest.mark.parametrize("aggr", ["mean", "add", "max"])
@pytest.mark.parametrize("options", [*VARIANTS, {"flow": "target_to_source"}], ids=str)
def test_features(as_the_loop, device, features, edges, fused_calls, options, aggr):
    layer, x = stock.RGCNConv(8, 6, RELATIONS, aggr=aggr, **options).to(device), features(NODES, 8)
    as_the_loop(layer, x, *edges)
    plan = RelationPlan(*edges, RELATIONS, size=(NODES, NODES))
    as_the_loop(layer, x, *edges, fused_inputs=(x, plan))
    assert fused_calls.call_count == (0 if aggr == "max" else 2)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("options", VARIANTS[:2], ids=str)
def test_featureless(as_the_loop, device, edges, options, aggr):
    layer = stock.RGCNConv(NODES, 6, RELATIONS, aggr=aggr, **options).to(device)
    ids = torch.randint(NODES, (NODES,), device=device)
    for x in None, ids, (None, ids[:-2]), (ids, ids[2:]):
        as_the_loop(layer, x, *edges)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_bipartite(as_the_loop, device, features, edges, options):
    layer = stock.RGCNConv((8, 3), 6, RELATIONS, **options).to(device)
    as_the_loop(layer, (features(NODES, 8), features(NODES - 2, 3)), *edges)


def test_no_edges_and_an_edge_index_class(as_the_loop, device, features, edges):
    layer, x = stock.RGCNConv(8, 6, RELATIONS).to(device), features(NODES, 8)
    as_the_loop(layer, x, edges[0][:, :0], edges[1][:0])
    as_the_loop(layer, x, *edges, fused_inputs=(x, EdgeIndex(edges[0]), edges[1]))


def test_each_relation_has_a_mean_of_its_own(anywhere):
    layer = nn.RGCNConv(1, 1, num_relations=2, root_weight=False, bias=False).to(anywhere)
    torch.nn.init.ones_(layer.weight)
    inputs = torch.ones(3, 1), torch.tensor([[1, 2], [0, 0]]), torch.tensor([0, 1])
    assert layer(*(tensor.to(anywhere) for tensor in inputs)).flatten().tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    "watch",
    [
        lambda layer: layer.register_message_forward_hook(lambda _, inputs, out: out.tanh()),
        lambda layer: layer.register_aggregate_forward_hook(lambda _, inputs, out: out + 1),
        lambda layer: layer.register_propagate_forward_hook(lambda _, inputs, out: out * 2),
        lambda layer: layer.aggr_module.register_forward_hook(lambda _, inputs, out: out - 1),
    ],
)
def test_hooks_see_the_messages(as_the_loop, device, features, edges, watch):
    layer = stock.RGCNConv(8, 6, RELATIONS).to(device)
    watch(layer)
    as_the_loop(layer, features(NODES, 8), *edges)


def test_explain_mode_applies_its_mask(edges, device):
    stock.RGCNConv(1, 1, 1)  # Generates the `propagate` that a subclass then inherits.
    layer = nn.RGCNConv(8, 6, 1, aggr="add", root_weight=False).to(device)
    inputs = torch.randn(NODES, 8, device=device), edges[0], edges[1] * 0
    expected = layer(*inputs) / 2
    set_masks(layer, torch.zeros(150, device=device), edges[0])  # The sigmoid makes it a half.
    torch.testing.assert_close(layer(*inputs), expected)


def test_cached(device, edges):
    layer, x = nn.RGCNConv(8, 6, RELATIONS, cached=True), torch.randn(NODES, 8, device=device)
    with torch.inference_mode():
        first = layer(x.cpu(), *(tensor.cpu() for tensor in edges))
    other = edges[0].flip(0), edges[1]
    for twin in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        out = twin.to(device)(x, *other)
        out.sum().backward()
        torch.testing.assert_close(out.cpu(), first)
    assert set(layer.state_dict()) == {"weight", "root", "bias"}

    with raises("the one of 150 edges and size (20, 20), but 'edge_index' has 149 edges"):
        layer(x, edges[0][:, 1:], edges[1][1:])
    with raises("and 'x' gives size (21, 21)"):
        layer(torch.cat([x, x[:1]]), *edges)
    layer.reset_parameters()
    assert layer(torch.cat([x, x[:1]]), *edges).shape == (21, 6)


def test_nothing_is_cached_unless_asked(device, edges):
    layer, x = nn.RGCNConv(8, 6, RELATIONS).to(device), torch.randn(NODES, 8, device=device)
    before = layer(x, *edges)
    edges[1].zero_()
    assert not torch.allclose(layer(x, *edges), before)


def test_bad_input(edges, device):
    layer, x = nn.RGCNConv(8, 6, RELATIONS).to(device), torch.randn(NODES, 8, device=device)
    with raises("RGCNConv: 'edge_type' must be given", ValueError):
        layer(x, edges[0])
    with raises("must have size (20, 20) and 5 relations, but it has size (20, 18) and 5"):
        layer(x, RelationPlan(*edges, RELATIONS, size=(NODES, NODES - 2)))
    with raises("RGCNConv: with 'num_blocks', 'x' must hold features", ValueError):
        nn.RGCNConv(NODES, 6, RELATIONS, num_blocks=2)(None, *edges)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("options", [*VARIANTS[:3], None], ids=str)
def test_compiled(as_the_loop, device, features, edges, compiler, options):
    layer = stock.RGCNConv(NODES, 6, RELATIONS, **options or {}).to(device)
    as_the_loop(layer, None if options is None else features(NODES, NODES), *edges, wrap=compiler)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled_with_a_cache_or_a_plan(device, edges, compiler):
    layer, x = nn.RGCNConv(8, 6, RELATIONS).to(device), torch.randn(NODES, 8, device=device)
    expected, layer.cached = layer(x, *edges), True
    compiled, plan = compiler(layer), RelationPlan(*edges, RELATIONS, size=(NODES, NODES))
    for graph in edges, (edges[0].flip(0), edges[1]), (plan,):
        torch.testing.assert_close(compiled(x, *graph), expected)


def test_one_inductor_compilation_serves_all_graphs(device):
    torch.compiler.reset()
    layer = nn.RGCNConv(8, 6, RELATIONS).to(device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for round_, (nodes, count) in enumerate([(20, 150), (31, 97)]):
        x = torch.randn(nodes, 8, device=device, requires_grad=True)
        edges = random_edges(count, RELATIONS, (nodes, nodes), device)
        with torch.compiler.set_stance("fail_on_recompile" if round_ else "default"):
            outs = compiled(x, *edges), layer(x, *edges)
        torch.testing.assert_close(*outs)
        leaves = x, *layer.parameters()
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in outs))
