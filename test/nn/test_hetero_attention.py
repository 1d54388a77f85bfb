"""Attention layers inside `HeteroConv` and `to_hetero`, against PyG's."""

import copy
import pickle
import weakref
from functools import partial

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import assert_agree, edges, results, twins

from pyg_lib._kernels import trace
from pyg_lib.nn import _attention_siblings, report
from pyg_lib.ops._attention import ends, flat_forward, flat_pooled

pytestmark = pytest.mark.filterwarnings("ignore:There exist node types")
NODES = {"a": 9, "b": 14, "c": 5, "d": 6}
TYPES = [(s, f"to{i}", d) for i, (s, d) in enumerate(["ab", "ba", "aa", "cb", "bc", "ab", "dc"])]
WITHIN = [(n, f"to{i}", n) for i, n in enumerate("aabba")]
K = 4
GAT, GATV2 = (partial(kind, add_self_loops=False) for kind in (stock.GATConv, stock.GATv2Conv))
KINDS = {"gat": GAT, "gatv2": GATV2, "transformer": stock.TransformerConv}
LAYERS = {name: partial(kind, K, 2, 2) for name, kind in KINDS.items()}
OPTIONS = {
    "gat-two-weights": partial(GAT, (K, K), 2, 2, residual=True, negative_slope=0.7),
    "gat-bare": partial(GAT, K, K, 3, concat=False, bias=False),
    "gatv2-shared": partial(GATV2, K, K, 2, concat=False, share_weights=True, residual=True),
    "gatv2-bare": partial(GATV2, K, K, bias=False, negative_slope=-1.5),
    "transformer-rootless": partial(stock.TransformerConv, K, 2, 2, root_weight=False),
    "transformer-bare": partial(stock.TransformerConv, K, K, 3, concat=False, bias=False),
}
each_layer, slow = pytest.mark.parametrize("name", LAYERS), pytest.mark.slow
each_side = pytest.mark.usefixtures("side")


@pytest.fixture
def device(anywhere):
    return anywhere


@pytest.fixture(params=["pooled", "projected"])
def side(request, monkeypatch):
    """Which comes first for the sources, where the layer allows both."""
    monkeypatch.setattr(flat_forward, "pooling_pays", lambda *_: request.param == "pooled")


@pytest.fixture
def batch(features, device):
    def draw(types=TYPES, widths=None, count=17):
        xs = {key: features(rows, (widths or {}).get(key, K)) for key, rows in NODES.items()}
        return xs, {t: edges(count, NODES[t[0]], NODES[t[2]], device) for t in types}

    return draw


def conv(make, types=TYPES, aggr="sum"):
    return stock.HeteroConv({each: make() for each in types}, aggr)


class Two(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second = conv(make), conv(make)

    def forward(self, xs, graphs):
        hidden = {key: x.tanh_() for key, x in self.first(xs, graphs).items()}
        return self.second(xs | hidden, graphs)


def assert_together(model):
    assert {row.why for row in report(model)} == {"as one with its siblings"}, report(model)


@each_layer
@each_side
def test_one_layer(device, batch, name):
    models = twins(conv(LAYERS[name]), device)
    assert_agree(*models, *batch(), read=lambda out: out["b"])
    assert_together(models[1])


@slow
@pytest.mark.parametrize("name", LAYERS | OPTIONS)
@pytest.mark.parametrize("order", [1, 2])
@each_side
def test_what_cannot_reach_the_loss_has_no_gradient(device, batch, name, order):
    models = twins(Two((LAYERS | OPTIONS)[name]), device)
    for read in lambda out: out, lambda out: out["a"]:
        assert_agree(*models, *batch(), read=read, order=order)
    assert_together(models[1])


@slow
@each_layer
@pytest.mark.parametrize("aggr", ["mean", "max", "cat", None])
def test_other_aggregations_across_edge_types(device, batch, name, aggr):
    models = twins(conv(LAYERS[name], aggr=aggr), device)
    assert_agree(*models, *batch(), read=lambda out: out["b"])
    assert_together(models[1])


@slow
@pytest.mark.parametrize("kind", [stock.GATConv, stock.GATv2Conv])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@each_side
def test_self_loops_replace_those_of_the_edges(device, batch, kind, flow):
    models = twins(conv(partial(kind, K, 2, 2, flow=flow), WITHIN), device)
    for count, order in (40, 1), (7, 2), (0, 1):
        assert_agree(*models, *batch(WITHIN, count=count), order=order)


@slow
@pytest.mark.parametrize("value", [0.0, -1e-9, -20.0])
def test_any_att_of_gatv2_gets_its_gradient(device, batch, value):
    models = twins(conv(LAYERS["gatv2"]), device)
    for model in models:
        model.convs[TYPES[0]].att.data[..., 0] = value
    assert_agree(*models, *batch())


@slow
@each_layer
@each_side
def test_lazy_sizes_and_a_width_for_each_node_type(device, batch, name):
    types = [(s, f"{relation}_{i}", d) for s, relation, d in TYPES for i in range(2)]
    models = twins(conv(partial(KINDS[name], (-1, -1), 3, 2), types), device)
    for order in 1, 1, 2:
        inputs = batch(types, widths={"a": 2, "c": 7})
        assert_agree(*models, *inputs, read=lambda out: [out["a"], out["c"]], order=order)
    assert_together(models[1])


@slow
def test_mixed_with_other_layers_and_shared(device, batch):
    shared = LAYERS["gat"]()
    makes = iter([lambda: shared, partial(stock.SAGEConv, K, K), LAYERS["transformer"]] * 3)
    models = twins(conv(lambda: next(makes)()), device)
    for order in 1, 2:
        assert_agree(*models, *batch(), read=lambda out: out["b"], order=order)
    assert_together(models[1])


@slow
@each_layer
@each_side
def test_a_batch_may_lack_types_in_any_order(device, batch, name):
    models, (xs, graphs) = twins(conv(LAYERS[name]), device), batch()
    assert_agree(*models, dict(reversed(xs.items())), {t: graphs[t] for t in reversed(TYPES[1:5])})
    assert_agree(*models, xs, {t: e[:, : 3 * (t[0] == "b")] for t, e in graphs.items()})
    empty = {t: e[:, :0] if "c" in (t[0], t[2]) else e for t, e in graphs.items()}
    assert_agree(*models, xs | {"c": xs["c"][:0]}, empty)
    edgeless = {t: e[:, :0] for t, e in graphs.items()}
    assert_agree(*models, xs, edgeless)
    assert_agree(*models, {key: x[:0] for key, x in xs.items()}, edgeless)


@slow
@each_layer
@each_side
def test_the_spare_pairs_of_a_cuda_graph_count_for_nothing(device, batch, name, monkeypatch):
    monkeypatch.setattr(ends, "read_record", lambda *_: None)
    monkeypatch.setattr(flat_pooled, "is_capturing", lambda _: True)
    assert_agree(*twins(Two(LAYERS[name]), device), *batch(), read=lambda out: out["a"])


@slow
@each_layer
@pytest.mark.parametrize("frozen", ["weight", "bias", "att", "to1", "convs"])
@each_side
def test_frozen_parameters_and_features(device, batch, name, frozen):
    models, (xs, graphs) = twins(conv(LAYERS[name]), device), batch()
    for model in models:
        for key, parameter in model.named_parameters():
            parameter.requires_grad_(frozen not in key)
    xs = {key: x if key == "c" else x.detach() for key, x in xs.items()}
    assert_agree(*models, xs, graphs, order=2)
    expected, found = ([y.requires_grad for y in m(xs, graphs).values()] for m in models)
    assert found == expected


@slow
def test_watched_layers_and_rare_options_run_alone(device, batch):
    models, inputs = twins(conv(LAYERS["gat"]), device), batch()
    assert_agree(*models, *inputs)
    for model in models:
        model.convs[TYPES[0]].register_edge_update_forward_hook(lambda _, inputs, out: 2 * out)
        model.convs[TYPES[1]].lin.register_forward_hook(lambda _, inputs, out: -out)
        model.convs[TYPES[2]].att_src.register_hook(lambda grad: 2 * grad)
        model.convs[TYPES[3]].negative_slope = 0.9
    assert_agree(*models, *inputs, is_fused=None, read=lambda out: out["b"])
    rows = [(row.count, row.fused) for row in report(models[1])]
    assert rows == [(1, False), (3, True), (3, True)]
    for options in {"beta": True}, {"aggr": "mean"}:
        assert_agree(*twins(conv(partial(LAYERS["transformer"], **options)), device), *inputs)
    attrs = {t: torch.rand(17, 3, device=device).double() for t in TYPES}
    assert_agree(*twins(conv(partial(LAYERS["gat"], edge_dim=3)), device), *inputs, attrs)


@slow
@each_side
def test_dropout_has_pygs_distribution(device, batch):
    models, inputs = twins(conv(partial(LAYERS["gat"], dropout=0.5)), device), batch()
    with torch.no_grad():
        spread, mean = torch.std_mean(torch.stack([models[1](*inputs)["b"] for _ in range(200)]), 0)
    assert spread[0].min() > 0
    assert_agree(*(model.eval() for model in models), *inputs)
    assert ((mean - models[0](*inputs)["b"]).abs() <= 6 * spread / 200**0.5 + 1e-9).all()


@slow
@each_layer
@each_side
def test_each_backward_drops_the_same_edges(device, batch, name):
    options = {"bias": False} if name == "transformer" else {"add_self_loops": True}
    _, fused = twins(conv(partial(LAYERS[name], dropout=0.5, **options), WITHIN), device)
    xs, graphs = batch(WITHIN)
    loss, leaves = fused(xs, graphs)["a"].sin().sum(), [xs["a"], *fused.parameters()]
    grad = partial(torch.autograd.grad, loss, leaves, allow_unused=True)
    expected = grad(create_graph=True)
    for retain_graph in True, False:
        assert_close(grad(retain_graph=retain_graph), expected)


@slow
@each_layer
@each_side
def test_wide_rows_hubs_and_many_node_types(device, features, name):
    nodes = {f"n{i}": 300 if i < 2 else i for i in range(35)}
    types = [(key, "to", f"n{i % 2}") for i, key in enumerate(nodes)]
    xs = {key: features(rows, 72) for key, rows in nodes.items()}
    graphs = {t: edges(10 * nodes[t[0]], nodes[t[0]], 300, device) for t in types}
    models = twins(conv(partial(KINDS[name], 72, 16, 5), types), device)
    for lists in graphs, {t: graphs[t] for t in types[:5]}:
        assert_agree(*models, xs, lists, read=lambda out: out["n1"])


@slow
@pytest.mark.parametrize("name", ["gat", "transformer"])
@pytest.mark.parametrize(("sources", "pools"), [(400, True), (20, False)])
def test_only_a_sampled_batch_is_pooled(device, features, name, sources, pools, monkeypatch):
    made = []
    monkeypatch.setattr(flat_forward, "Pooled", lambda *a: made.append(a) or flat_pooled.Pooled(*a))
    types = [("a", f"to{i}", "b") for i in range(2)]
    xs = {"a": features(sources, 32), "b": features(20, 32)}
    graphs = {t: edges(400, sources, 20, device) for t in types}
    assert_agree(*twins(conv(partial(KINDS[name], 32, 8, 4), types), device), xs, graphs)
    assert bool(made) == pools


@slow
@pytest.mark.parametrize("name", [*LAYERS, "loops"])
def test_large_dense_edge_types_take_turns(device, batch, name, monkeypatch):
    monkeypatch.setattr(_attention_siblings, "_LARGE", 100)
    make = LAYERS.get(name, partial(stock.GATConv, K, 2, 2, flow="target_to_source"))
    types = WITHIN if name == "loops" else TYPES
    models = twins(conv(make, types), device)
    for count, are_joined in (17, True), (60, False), (17, True):
        assert_agree(*models, *batch(types, count=count), read=lambda out: out["b"])
        assert {row.why == "as one with its siblings" for row in report(models[1])} == {are_joined}
    xs, graphs = batch(types, count=60)
    graphs[types[3]][0, 2] = 99
    with pytest.raises(IndexError, match=r"^HeteroConv: .*'to3'.* 2 is 99$"):
        models[1](xs, graphs)


def test_a_parameter_changed_in_place_is_refused_where_it_is_read_again(device, batch):
    _, fused = twins(conv(LAYERS["gat"]), device)
    loss, att = fused(*batch())["b"].sum(), fused.convs[TYPES[0]].att_src
    att.detach().neg_()
    with pytest.raises(RuntimeError, match="a parameter has been modified by an inplace"):
        torch.autograd.grad(loss, att, create_graph=True)


@slow
@each_layer
@each_side
def test_gradients_have_memory_of_their_own(device, batch, name):
    models, inputs = twins(conv(LAYERS[name]), device), batch()
    for model in models:
        for _ in range(2):
            sum(out.sum() for out in model(*inputs).values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    assert_close(*([p.grad for p in model.parameters()] for model in models))


@slow
@each_layer
def test_torchs_tools(device, batch, name):
    (reference, fused), (xs, graphs) = twins(Two(LAYERS[name]), device), batch()
    expected = results(reference, (xs, graphs))
    with device:
        assert_close(results(fused, (xs, graphs)), expected)
    with torch.inference_mode():
        assert_close(fused(xs, graphs), expected[0])
    jacobians = [
        torch.autograd.functional.jacobian(
            lambda x, model=model: model(xs | {"b": x}, graphs)["a"], xs["b"], vectorize=True
        )
        for model in (reference, fused)
    ]
    assert_close(*jacobians)
    fused.forward = partial(checkpoint, fused.forward, use_reentrant=False)
    assert_close(results(fused, (xs, graphs)), expected)


@slow
@pytest.mark.parametrize("name", LAYERS | OPTIONS)
@each_side
def test_autocast_gives_pygs_dtypes(device, batch, name):
    models, (xs, graphs) = twins(conv((LAYERS | OPTIONS)[name]), device), batch()
    xs = {key: x.detach().float().requires_grad_() for key, x in xs.items()}
    for layer in *models[0].convs.values(), *models[1].convs.values():
        layer.negative_slope = 1.0  # At a kink, rounding would decide the gradient.
    with torch.autocast(device.type, torch.bfloat16):
        found, expected = (results(model.float(), (xs, graphs)) for model in reversed(models))
    assert_close(found, expected, atol=0.3, rtol=0.05)
    assert_together(models[1])


@pytest.mark.parametrize(("row", "value"), [(0, 5), (1, 14)])
def test_errors_name_the_edge_type(device, batch, row, value):
    (_, fused), (xs, graphs) = twins(conv(LAYERS["gat"]), device), batch()
    graphs[TYPES[3]][row, 2] = value
    role = ("source", "destination")[row]
    with pytest.raises(IndexError, match=rf"^HeteroConv: each {role} .*'to3'.* 2 is {value}$"):
        fused(xs, graphs)
    with pytest.raises(RuntimeError, match=r"sources of \('d', 'to6', 'c'\) must have 4 features"):
        fused(*batch(widths={"d": 3}))


@slow
@each_layer
@each_side
def test_the_calls_do_not_grow_with_the_edge_types(device, batch, name):
    def count(repeats):
        types = [(s, f"{relation}_{i}", d) for s, relation, d in WITHIN for i in range(repeats)]
        (_, fused), inputs = twins(conv(LAYERS[name], types), device), batch(types)
        with (
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd.profiler.profile() as profile,
            trace.recording() as ran,
        ):
            outs = list(fused(*inputs).values())
            torch.autograd.grad(outs, list(fused.parameters()), outs)
        ops = {f"aten::{op}" for op in ("add", "add_", "cat", "mm", "mul", "stack", "index_select")}
        calls = [each for each in ran if each.isidentifier()]
        return len(calls), sum(event.name in ops for event in profile.function_events)

    if count(1)[0] == 0:
        pytest.skip("the fallback loops over the types")
    assert count(2) == count(7)


@slow
@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_to_hetero(device, batch, v2, aggr):
    metadata = list(NODES)[:3], TYPES[:-1]
    model = stock.GAT((-1, -1), K, 2, heads=2, v2=v2, add_self_loops=False)
    models, inputs = twins(stock.to_hetero(model, metadata, aggr), device), batch(metadata[1])
    for read in lambda out: out, lambda out: out["c"]:
        assert_agree(*models, *inputs, read=read)
    assert_together(models[1])


@slow
def test_copies_and_pickles(device, batch):
    (reference, fused), inputs = twins(conv(LAYERS["transformer"]), device), batch()
    fused(*inputs)
    for again in copy.deepcopy(fused), pickle.loads(pickle.dumps(fused)):
        assert_agree(reference, again, *inputs)
        assert_together(again)


@pytest.mark.parametrize("kind", [partial(GAT, residual=True), GATV2, stock.TransformerConv])
def test_the_first_call_of_lazy_layers_may_be_checkpointed(device, batch, kind):
    models = twins(conv(partial(kind, (-1, -1), K)), device)
    inputs = batch(widths={"b": 3})
    for model in models:
        model.forward = partial(checkpoint, model.forward, use_reentrant=False)
    assert_agree(*models, *inputs, is_fused=None)


@each_side
def test_backward_frees_the_plan_while_the_loss_is_kept(device, batch, monkeypatch):
    vectors, unwatched = [], ends.pairs_of

    def pairs_of(index):
        vectors.extend(map(weakref.ref, index))
        return unwatched(index)

    for module in flat_forward, ends:
        monkeypatch.setattr(module, "pairs_of", pairs_of)
    loss = twins(conv(LAYERS["gat"]), device)[1](*batch())["b"].sum()
    loss.backward()
    assert vectors
    assert all(vector() is None for vector in vectors)


@slow
@each_side
@each_layer
def test_a_hook_may_save_tensors_by_columns(device, batch, name):
    def by_columns(x):
        return x.transpose(0, -1).contiguous().transpose(0, -1)

    (xs, graphs), found = batch(), []
    for model in twins(conv(LAYERS[name]), device):
        with torch.autograd.graph.saved_tensors_hooks(by_columns, lambda x: x):
            loss = model(xs, graphs)["a"].sin().sum()
        leaves = [*xs.values(), *model.parameters()]
        found.append(torch.autograd.grad(loss, leaves, allow_unused=True))
    assert_close(*found)
