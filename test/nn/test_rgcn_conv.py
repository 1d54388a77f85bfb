import copy
from types import MethodType
from unittest import mock

import numpy as np
import pytest
import torch
import torch_geometric.nn as stock
from layer_rows import masking_by_relation
from oracle import raises, random_edges
from torch.nn.modules import module as all_modules
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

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


@pytest.mark.parametrize("aggr", ["mean", "add", "max", "min", "mul"])
@pytest.mark.parametrize("options", [*VARIANTS, {"flow": "target_to_source"}], ids=str)
def test_features(as_the_loop, device, features, edges, fused_calls, options, aggr):
    layer, x = stock.RGCNConv(8, 6, RELATIONS, aggr=aggr, **options).to(device), features(NODES, 8)
    as_the_loop(layer, x, *edges)
    plan = RelationPlan(*edges, RELATIONS, size=(NODES, NODES))
    as_the_loop(layer, x, *edges, fused_inputs=(x, plan))
    assert fused_calls.call_count == (0 if aggr == "mul" else 2)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("options", VARIANTS[:2], ids=str)
def test_featureless(as_the_loop, device, edges, options, aggr):
    layer = stock.RGCNConv(NODES, 6, RELATIONS, aggr=aggr, **options).to(device)
    ids = torch.randint(NODES, (NODES,), device=device)
    for x in None, ids, ids - NODES, (None, ids[:-2]), (ids, ids[2:]):
        as_the_loop(layer, x, *edges)


@pytest.mark.parametrize("aggr", ["mean", "max", "mul"])
def test_featureless_with_far_fewer_bases_than_relations(as_the_loop, device, aggr):
    layer = stock.RGCNConv(NODES, 6, 9, num_bases=2, aggr=aggr).to(device)
    ids = torch.randint(NODES, (NODES,), device=device)
    for x in None, ids - NODES:
        as_the_loop(layer, x, *random_edges(60, 9, (NODES, NODES), device))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("tool", ["compile", "export", "script", "trace"])
def test_few_bases_under_torchs_tools(stock_loops, device, aggr, tool):
    reference = stock.RGCNConv(NODES, 6, 9, num_bases=2, aggr=aggr).to(device)
    layer, ids = nn.accelerate(copy.deepcopy(reference)), torch.arange(NODES, device=device)
    first, second = ((ids, *random_edges(n, 9, (NODES, NODES), device)) for n in (60, 300))
    torch.compiler.reset()
    shapes = None, {1: (edges := torch.export.Dim("edges"))}, {0: edges}
    model = {
        "compile": lambda: torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager"),
        "export": lambda: torch.export.export(layer, first, dynamic_shapes=shapes).module(),
        "script": lambda: torch.jit.script(layer),
        "trace": lambda: torch.jit.trace(layer, first),
    }[tool]()
    for inputs in first, second:
        outs = model(*inputs), reference(*inputs)
        assert_close(*outs)
        owners = zip(outs, (model, reference), strict=True)
        assert_close(*(torch.autograd.grad(y.sin().sum(), (m.weight, m.comp)) for y, m in owners))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_bipartite(as_the_loop, device, features, edges, options):
    layer = stock.RGCNConv((8, 3), 6, RELATIONS, **options).to(device)
    as_the_loop(layer, (features(NODES, 8), features(NODES - 2, 3)), *edges)


def test_the_loop_reverses_a_bipartite_graph_as_the_kernel_does(device, features, edges):
    layer = nn.RGCNConv(8, 6, RELATIONS, flow="target_to_source").to(device, torch.float64)
    inputs = (features(NODES - 2, 8), features(NODES, 8)), *edges
    expected = layer(*inputs)
    layer.register_message_forward_hook(lambda *_: None)
    assert_close(layer(*inputs), expected)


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


STEPS = {
    "message": lambda self, x_j, edge_type_ptr: x_j.square(),
    "aggregate": lambda self, inputs, index, ptr, dim_size: self.aggr_module(
        inputs.tanh(), index, dim_size=dim_size, dim=0
    ),
    "update": lambda self, inputs: inputs.tanh(),
    "_index_select": lambda self, src, index: src[index].cos(),
    "propagate": lambda self, *args, **kwargs: (
        2 * stock.MessagePassing.propagate(self, *args, **kwargs)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("convert_first", [False, True])
def test_a_method_of_the_instance_is_kept(stock_loops, edges, features, name, convert_first):
    x = features(NODES, 8)
    layer = stock.RGCNConv(8, 6, RELATIONS).to(x)
    twin, plain = copy.deepcopy(layer), layer(x, *edges)
    if convert_first:
        nn.accelerate(twin)(x, *edges)
    for each in layer, twin:
        setattr(each, name, MethodType(STEPS[name], each))
    assert not torch.allclose(layer(x, *edges), plain)
    assert_close(nn.accelerate(twin)(x, *edges), layer(x, *edges))


@pytest.mark.parametrize(
    ("owner", "name", "method"),
    [
        (stock.RGCNConv, "message", STEPS["message"]),
        (stock.MessagePassing, "update", STEPS["update"]),
        (
            stock.MeanAggregation,
            "forward",
            lambda self, x, *_, **__: x.cos().sum(0).expand(NODES, -1),
        ),
        (stock.Aggregation, "reduce", lambda self, x, *_, **__: x.sum(0).expand(NODES, -1)),
    ],
)
def test_a_patch_of_pygs_class_is_kept(as_the_loop, edges, features, owner, name, method):
    x = features(NODES, 8)
    layer = stock.RGCNConv(8, 6, RELATIONS).to(x)
    with mock.patch.object(owner, name, method):
        as_the_loop(layer, x, *edges)


def test_a_method_of_the_aggregation_is_kept(as_the_loop, device, features, edges):
    layer = stock.RGCNConv(8, 6, RELATIONS).to(device)
    layer.aggr_module.forward = stock.MaxAggregation().forward
    as_the_loop(layer, features(NODES, 8), *edges)


def test_hooks_for_all_modules_see_the_aggregation(as_the_loop, device, features, edges):
    def shift(module, inputs, out):
        return out + 1 if isinstance(module, stock.Aggregation) else None

    with all_modules.register_module_forward_hook(shift):
        as_the_loop(stock.RGCNConv(8, 6, RELATIONS).to(device), features(NODES, 8), *edges)


def test_what_changes_no_message_stays_fused(device, edges, fused_calls):
    layer, x = nn.RGCNConv(8, 6, RELATIONS).to(device), torch.randn(NODES, 8, device=device)
    with FlopCounterMode(display=False):
        layer(x, *edges)
    set_masks(layer, torch.zeros(150, device=device), edges[0])
    layer(x, *edges)
    clear_masks(layer)
    layer.decomposed_layers = 2
    layer(x, *edges)
    assert fused_calls.call_count == 3


def tanh_of_messages(layer):
    layer.register_message_forward_hook(lambda _, inputs, out: out.tanh())


PATHS = {
    "fused": ({}, None),
    "blocks": ({"num_blocks": 2, "aggr": "add"}, None),
    "max": ({"aggr": "max"}, None),
    "reversed": ({"aggr": "max", "flow": "target_to_source"}, None),
    "hook": ({}, tanh_of_messages),
}


@pytest.mark.slow
@pytest.mark.parametrize("given_as", ["edge_weight", "mask", "parameter", "both"])
@pytest.mark.parametrize("path", PATHS)
def test_a_factor_for_each_edge(stock_loops, features, edges, path, given_as):
    (options, change), x, factors = PATHS[path], features(NODES, 8), features(150)
    reference = stock.RGCNConv(8, 6, RELATIONS, **options).to(x)
    if change:
        change(reference)
    layer, mask, weights = nn.accelerate(copy.deepcopy(reference)), factors, None
    if given_as == "parameter":
        mask = factors = torch.nn.Parameter(factors.detach())
    if given_as in ("edge_weight", "both"):
        weights = factors
    if given_as != "edge_weight":
        set_masks(layer, mask, edges[0], apply_sigmoid=False)
    product = factors.square() if given_as == "both" else factors
    set_masks(masking_by_relation(reference), product, edges[0], apply_sigmoid=False)

    outs = layer(x, *edges, edge_weight=weights), reference(x, *edges)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sin().sum(), (x, factors)) for out in outs))
    assert layer._edge_mask is (None if given_as == "edge_weight" else mask)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_narrow_ids_are_read_as_int64(device, edges, dtype, aggr):
    # Relation 256 is relation 0 to a comparison in 8 bits.
    layer, ids = nn.RGCNConv(NODES, 2, 257, aggr=aggr).to(device), edges[0][0, :NODES]
    narrow = [tensor.to(dtype) for tensor in (ids, *edges)]
    assert_close(layer(*narrow), layer(ids, *edges))
    assert_close(layer((None, narrow[0]), *narrow[1:]), layer((None, ids), *edges))


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("value", [-1, RELATIONS])
def test_a_relation_out_of_range(device, edges, aggr, value):
    edges[1][7] = value
    with raises(f"'edge_type' must lie in [0, 5), but edge_type[7] is {value}"):
        nn.RGCNConv(NODES, 6, RELATIONS, aggr=aggr).to(device)(None, *edges)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_relations_on_the_cpu(as_the_loop, device, features, edges, aggr):
    layer = stock.RGCNConv(8, 6, RELATIONS, aggr=aggr).to(device)
    as_the_loop(layer, features(NODES, 8), edges[0], edges[1].cpu())


@pytest.mark.slow
@pytest.mark.parametrize("count", [torch.tensor, np.int64])
def test_counts_of_any_integer_type(as_the_loop, device, features, edges, count):
    x, counts = features(NODES, 8), (count(6), count(RELATIONS))
    for options in {}, {"num_bases": count(2)}, {"num_blocks": count(2)}, {"aggr": "max"}:
        fused = as_the_loop(stock.RGCNConv(8, *counts, **options).to(device), x, *edges)
        own = nn.RGCNConv(count(8), *counts, cached=True, **options).to(x)
        own.load_state_dict(fused.state_dict())
        assert_close([own(x, *edges), own(x, *edges)], [fused(x, *edges)] * 2)
        assert type(fused.num_relations) is type(own.num_relations) is int


def test_explain_mode_applies_its_mask(edges, device):
    stock.RGCNConv(1, 1, 1)  # Generates the `propagate` that a subclass then inherits.
    layer = nn.RGCNConv(8, 6, 1, aggr="add", root_weight=False).to(device)
    inputs = torch.randn(NODES, 8, device=device), edges[0], edges[1] * 0
    expected = layer(*inputs) / 2
    set_masks(layer, torch.zeros(150, device=device), edges[0])  # The sigmoid makes it a half.
    torch.testing.assert_close(layer(*inputs), expected)


def test_bad_input(edges, device):
    layer, x = nn.RGCNConv(8, 6, RELATIONS).to(device), torch.randn(NODES, 8, device=device)
    with raises("RGCNConv: 'edge_type' must be given", ValueError):
        layer(x, edges[0])
    with raises("must have size (20, 20) and 5 relations, but it has size (20, 18) and 5"):
        layer(x, RelationPlan(*edges, RELATIONS, size=(NODES, NODES - 2)))
    with raises("RGCNConv: 'edge_type' must be None if 'edge_index' is a plan", ValueError):
        layer(x, RelationPlan(*edges, RELATIONS, size=(NODES, NODES)), edges[1])
    with raises("RGCNConv: 'edge_weight' must have shape [edges] with edges = 150, but it has"):
        layer(x, *edges, x[:, 0])
    with raises("RGCNConv: 'x' must hold integers, but it is torch.bool"):
        layer(x[:, 0] > 0, *edges)
    layer.propagate = MethodType(STEPS["propagate"], layer)
    with raises("RGCNConv: 'edge_weight' cannot reach the messages", ValueError):
        layer(x, *edges, torch.ones(150, device=device))
    with raises("RGCNConv: with 'num_blocks', 'x' must hold features", ValueError):
        nn.RGCNConv(NODES, 6, RELATIONS, num_blocks=2)(None, *edges)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("options", [*VARIANTS[:3], None], ids=str)
def test_compiled(as_the_loop, device, features, edges, compiler, options):
    layer = stock.RGCNConv(NODES, 6, RELATIONS, **options or {}).to(device)
    as_the_loop(layer, None if options is None else features(NODES, NODES), *edges, wrap=compiler)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, {"flow": "target_to_source"}], ids=str)
def test_compiled_with_a_plan_and_edge_weights(device, edges, compiler, options):
    layer, x = nn.RGCNConv(8, 6, RELATIONS, **options).to(device), torch.randn(NODES, 8).to(device)
    plan, factors = RelationPlan(*edges, RELATIONS, size=(NODES, NODES)), torch.rand(150).to(device)
    assert_close(compiler(layer)(x, plan, None, factors), layer(x, *edges, factors))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled_with_a_method_of_the_instance(as_the_loop, device, features, edges, compiler):
    layer = stock.RGCNConv(8, 6, RELATIONS).to(device)
    layer.aggr_module = stock.SumAggregation()
    as_the_loop(layer, features(NODES, 8), *edges, wrap=compiler)
    if compiler is not torch.jit.script:  # It reads methods from the class, on PyG's layer too.
        layer.message = MethodType(STEPS["message"], layer)
        as_the_loop(layer, features(NODES, 8), *edges, wrap=compiler)


@pytest.mark.slow
@pytest.mark.parametrize("was_explained", [False, True])
def test_a_compiled_layer_stays_fused(edges, features, was_explained):
    x, graphs = features(NODES, 8), []
    layer = nn.accelerate(stock.RGCNConv(8, 6, RELATIONS).to(x))
    layer.explain = was_explained or None
    layer.explain = None
    torch.compiler.reset()
    torch.compile(layer, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)(x, *edges)
    assert "pyg._sum_into_pairs" in graphs[0].code
