"""`HeteroConv` and `to_hetero`, against PyG's."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import assert_agree, edges, results, twins

from pyg_lib._kernels import trace
from pyg_lib.nn import accelerate, report

pytestmark = pytest.mark.filterwarnings("ignore:There exist node types")
NODES = {"a": 9, "b": 14, "c": 5, "d": 6}
TYPES = [
    (s, f"to{i}", d) for i, (s, d) in enumerate(["ab", "ba", "aa", "cb", "bc", "ab", "dc", "bb"])
]
WITHIN = [(n, f"to{i}", n) for i, n in enumerate("aabba")]
K = 4
LAYERS = {
    "mean": lambda: stock.SAGEConv(K, K),
    "sum": lambda: stock.SAGEConv(K, K, "sum", root_weight=False),
    "max": lambda: stock.SAGEConv(K, K, "max", bias=False),
    "normalize": lambda: stock.SAGEConv(K, K, normalize=True, project=True),
    "min": lambda: stock.GraphConv(K, K, "min"),
    "gin": lambda: stock.GINConv(stock.MLP([K, K, K], norm=None, dropout=0.5), train_eps=True),
    "light": lambda: stock.LGConv(normalize=False),
}


@pytest.fixture
def device(anywhere):
    return anywhere


@pytest.fixture
def batch(features, device):
    def draw(types=TYPES, widths=None, nodes=NODES, count=17):
        xs = {key: features(rows, (widths or {}).get(key, K)) for key, rows in nodes.items()}
        return xs, {t: edges(count, nodes[t[0]], nodes[t[2]], device) for t in types}

    return draw


class Two(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second = make(), make()

    def forward(self, x, edge_index):
        hidden = self.first(x, edge_index)
        hidden = {**x, **{key: value.relu_() for key, value in hidden.items()}}
        return self.second(hidden, edge_index)


def conv(make, types=TYPES, aggr="sum"):
    return stock.HeteroConv({each: make() for each in types}, aggr)


def assert_together(model):
    assert {row.why for row in report(model)} == {"as one with its siblings"}, report(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min", "cat", None])
def test_every_aggregation(device, batch, name, aggr):
    layers = twins(conv(LAYERS[name], aggr=aggr), device)
    assert_agree(*layers, *batch())
    assert_agree(*layers, *batch(), read=lambda out: out["c"])
    assert_together(layers[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mean", "sum", "min", "light"])
@pytest.mark.parametrize("read", ["a", "c", "ac"])
@pytest.mark.parametrize("order", [1, 2])
def test_what_cannot_reach_the_loss_has_no_gradient(device, batch, name, read, order):
    models = twins(Two(lambda: conv(LAYERS[name])), device)
    assert_agree(*models, *batch(), read=lambda out: [out[key] for key in read], order=order)


@pytest.mark.parametrize("aggr", ["sum", "cat"])
@pytest.mark.parametrize("order", [1, 2])
def test_widths_and_kinds_may_differ(device, batch, aggr, order):
    widths = {"a": 3, "b": 6, "c": 3, "d": 1}
    kinds = stock.SAGEConv, stock.GraphConv
    layers = {
        t: kinds[i % 2](
            (widths[t[0]], widths[t[2]]), 2 + (t[2] == "b"), ["mean", "max", "sum"][i % 3]
        )
        for i, t in enumerate(TYPES)
    }
    models = twins(stock.HeteroConv(layers, aggr), device)
    for read in lambda out: out, lambda out: out["a"]:
        assert_agree(*models, *batch(widths=widths), read=read, order=order)
    assert_together(models[1])


def test_lazy_sizes(device, batch):
    models = twins(conv(lambda: stock.SAGEConv((-1, -1), 3)), device)
    inputs = batch(widths={"a": 2, "c": 7})
    assert_agree(*models, *inputs)
    assert_agree(*models, *inputs)
    assert_together(models[1])


def test_one_layer_for_several_edge_types(device, batch):
    shared = stock.SAGEConv(K, K)
    for order in 1, 2:
        assert_agree(*twins(conv(lambda: shared), device), *batch(), order=order)


@pytest.mark.parametrize(
    "make",
    [
        lambda: stock.GCNConv(K, 3),
        lambda: stock.GCNConv(K, 3, improved=True, bias=False),
        lambda: stock.GCNConv(K, 3, add_self_loops=False),
        lambda: stock.GCNConv(K, 3, aggr="mean", flow="target_to_source"),
        stock.LGConv,
        lambda: stock.GraphConv(K, 3, "max"),
    ],
)
def test_degrees_and_weights_count_within_an_edge_type(device, batch, make):
    models, (xs, graphs) = twins(conv(make, WITHIN), device), batch(WITHIN)
    assert_agree(*models, xs, graphs, read=lambda out: out["b"])
    loop = torch.tensor([[1], [1]], device=device)
    graphs = {t: torch.cat([e[:, e[0] != e[1]], loop], 1) for t, e in graphs.items()}
    weights = {t: torch.rand_like(graphs[t][0].double()) for t in WITHIN[1:]}
    assert_agree(*models, xs, graphs, kwargs={"edge_weight_dict": weights}, order=2)
    assert_together(models[1])
    weights[WITHIN[2]].requires_grad_()
    assert_agree(*models, xs, graphs, weights)


@pytest.mark.parametrize("name", ["mean", "min"])
def test_a_batch_may_lack_types_in_any_order(device, batch, name):
    models, (xs, graphs) = twins(conv(LAYERS[name]), device), batch()
    some = {t: graphs[t] for t in reversed(TYPES[1:5])}
    assert_agree(*models, dict(reversed(xs.items())), some)
    assert_agree(*models, xs, {t: e[:, : 3 * (t[0] == "b")] for t, e in graphs.items()})
    assert_agree(*models, xs, {t: e[:, :0] for t, e in graphs.items()})
    assert_agree(*models, {"b": xs["b"]}, {TYPES[1]: graphs[TYPES[1]]})
    empty = {t: e[:, :0] if "c" in (t[0], t[2]) else e for t, e in graphs.items()}
    assert_agree(*models, xs | {"c": xs["c"][:0]}, empty, read=lambda out: [out["a"], out["c"]])
    assert_agree(
        *models, {k: x[:0] for k, x in xs.items()}, {t: e[:, :0] for t, e in graphs.items()}
    )
    assert models[1](xs, {}) == {}


@pytest.mark.parametrize("frozen", ["lin_l.weight", "lin_l.bias", "lin_r", "to1", "lin", "x"])
@pytest.mark.parametrize("order", [1, 2])
def test_frozen_parameters_and_features(device, batch, frozen, order):
    models, (xs, graphs) = twins(conv(LAYERS["mean"]), device), batch()
    for model in models:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(frozen not in name)
    xs = {key: x.detach() for key, x in xs.items()} if frozen == "x" else xs
    assert_agree(*models, xs, graphs, read=lambda out: [out["a"], out["b"]], order=order)


def test_an_output_of_frozen_layers_needs_no_gradient(device, batch):
    models, (xs, graphs) = twins(conv(LAYERS["mean"]), device), batch()
    for model in models:
        model.requires_grad_(False).convs[TYPES[1]].requires_grad_()
        outs = model({key: x.detach() for key, x in xs.items()}, graphs)
        assert {key for key, out in outs.items() if out.requires_grad} == {"a"}


def test_a_gradient_hook_of_an_unused_layer_is_not_called(device, batch):
    models, (xs, graphs) = twins(conv(LAYERS["mean"]), device), batch()
    xs["d"].register_hook(lambda grad: 2 * grad)
    for model in models:
        for each in TYPES[1], TYPES[4]:
            model.convs[each].lin_l.weight.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    assert_agree(*models, xs, graphs, read=lambda out: out["a"])


@pytest.mark.parametrize("name", ["sum", "light", "gin"])
@pytest.mark.parametrize("aggr", ["sum", "max"])
def test_an_input_may_change_in_place_where_pyg_allows_it(device, batch, name, aggr):
    class Residual(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, xs, graphs):
            xs = {key: x * 1 for key, x in xs.items()}
            if not isinstance(self.layer, stock.HeteroConv):
                return xs["a"].add_(self.layer(xs["a"], graphs[TYPES[2]]))
            return [xs[key].add_(out) for key, out in self.layer(xs, graphs).items()]

    make = {
        "sum": lambda: stock.SAGEConv(K, K, aggr, root_weight=False),
        "light": lambda: stock.LGConv(normalize=False, aggr=aggr),
        "gin": lambda: stock.GINConv(torch.nn.Linear(K, K), aggr=aggr),
    }[name]
    for layer in make(), conv(make):
        assert_agree(*twins(Residual(layer), device), *batch())


def test_a_bias_may_be_a_buffer(device, batch):
    models = twins(conv(LAYERS["mean"]), device)
    for model in models:
        linear = model.convs[TYPES[0]].lin_l
        bias = linear.bias.detach()
        del linear.bias
        linear.register_buffer("bias", bias)
    assert_agree(*models, *batch())


def test_other_layers_run_beside_the_fused_ones(device, batch):
    layers = {t: stock.SAGEConv(K, K) for t in TYPES}
    layers[TYPES[0]] = stock.MFConv(K, K, max_degree=2)
    models, seen = twins(stock.HeteroConv(layers), device), []
    for model in models:
        model.convs[TYPES[1]].register_forward_hook(lambda _, inputs, out: 2 * out)
        model.convs[TYPES[2]].lin_r.register_forward_hook(lambda *_: seen.append(1))
        model.convs[TYPES[3]].register_message_forward_hook(lambda _, inputs, out: -out)
        model.convs[TYPES[4]].forward = lambda x, _: x[1]
    assert_agree(*models, *batch(), is_fused=None)
    assert seen == [1, 1]
    rows = [(row.count, row.fused) for row in report(models[1])]
    assert rows == [(1, False), (2, True), (1, False), (1, None), (3, True)]


def test_a_replaced_layer_or_parameter_is_seen(device, batch):
    models, inputs = twins(conv(LAYERS["mean"]), device), batch()
    assert_agree(*models, *inputs)
    new = stock.GraphConv(K, K).to(device, torch.float64)
    for model in models:
        model.convs[TYPES[0]] = copy.deepcopy(new)
        model.convs[TYPES[1]].lin_l.weight = torch.nn.Parameter(new.lin_rel.weight.detach().clone())
    inputs[1][TYPES[2]].data.clamp_(max=2)
    assert_agree(*models, *inputs, is_fused=None)


def test_each_gradient_has_memory_of_its_own(device, batch):
    models, inputs = twins(conv(LAYERS["mean"]), device), batch()
    for model in models:
        for _ in range(2):
            sum(out.sum() for out in model(*inputs).values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    assert_close(*([p.grad for p in model.parameters()] for model in models))


def test_gradients_are_adopted_without_a_copy(device, batch):
    _, fused = twins(conv(LAYERS["mean"]), device)
    made = {}
    outs = list(fused(*batch()).values())
    for i, parameter in enumerate(fused.parameters()):
        node = torch.autograd.graph.get_gradient_edge(parameter).node
        node.register_prehook(lambda grads, i=i: made.update({i: grads[0].data_ptr()}))
    torch.autograd.backward(outs, outs)
    assert made == {i: parameter.grad.data_ptr() for i, parameter in enumerate(fused.parameters())}


def test_second_derivatives_refuse_a_weight_that_changed(device, batch):
    (_, fused), (xs, graphs) = twins(conv(LAYERS["mean"]), device), batch()
    out = fused(xs, graphs)["b"]
    with torch.no_grad():
        fused.convs[TYPES[0]].lin_l.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(out.sum(), xs["a"], create_graph=True)


def test_checkpoints_inference_and_a_default_device(device, batch):
    (reference, fused), inputs = twins(Two(lambda: conv(LAYERS["max"])), device), batch()
    expected = results(reference, inputs)
    with device:
        assert_close(results(fused, inputs), expected)
    assert_together(fused)
    with torch.inference_mode():
        assert_close(fused(*inputs), expected[0])
    forward = fused.forward
    fused.forward = lambda *inputs: checkpoint(forward, *inputs, use_reentrant=False)
    assert_close(results(fused, inputs), expected)


def test_batched_gradients(device, batch):
    xs, graphs = batch()
    found = [
        torch.autograd.functional.jacobian(
            lambda x, model=model: model(xs | {"b": x}, graphs)["a"], xs["b"], vectorize=True
        )
        for model in twins(conv(LAYERS["mean"]), device)
    ]
    assert_close(*found)


@pytest.mark.parametrize("name", ["mean", "min", "light"])
def test_autocast(device, batch, name):
    (reference, fused), (xs, graphs) = twins(conv(LAYERS[name]), device), batch()
    expected = results(reference, (xs, graphs), read=lambda out: out["b"])
    xs = {key: x.detach().float().requires_grad_() for key, x in xs.items()}
    with torch.autocast(device.type, torch.bfloat16):
        found = results(fused.float(), (xs, graphs), read=lambda out: out["b"].float())
    assert_close(found, expected, atol=0.3, rtol=0.05, check_dtype=False)
    assert_together(fused)


@pytest.mark.parametrize("make", [LAYERS["mean"], LAYERS["light"], lambda: stock.GCNConv(K, K)])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_autocast_gives_pygs_dtypes(device, batch, make, aggr):
    models, (xs, graphs) = twins(conv(make, WITHIN[:3], aggr), device), batch(WITHIN[:3])
    xs = {key: x.float() for key, x in xs.items()}
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(*(model.float()(xs, graphs) for model in models), atol=0.3, rtol=0.05)


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize(("row", "value"), [(0, 5), (1, 14), (0, -1)])
def test_an_id_beyond_its_own_node_type(device, batch, row, value, watched):
    (_, fused), (xs, graphs) = twins(conv(LAYERS["mean"]), device), batch()
    graphs[TYPES[3]][row, 2] = value
    if watched:
        fused.convs[TYPES[3]].register_forward_hook(lambda *_: None)
    text = rf"^HeteroConv: .*\('c', 'to3', 'b'\).* \[0, {(5, 14)[row]}\), .* edge 2 is {value}$"
    with pytest.raises(IndexError, match=text):
        fused(xs, graphs)


@pytest.mark.parametrize("kind", [stock.SAGEConv, stock.GCNConv, stock.GATConv])
def test_a_transposed_edge_index(device, batch, kind):
    (_, fused), (xs, graphs) = twins(conv(lambda: kind(K, K), WITHIN), device), batch(WITHIN)
    fused(xs, graphs)
    with pytest.raises(ValueError, match=r"^HeteroConv: .*\('b', 'to2', 'b'\) .* \[17, 2\]$"):
        fused(xs, graphs | {WITHIN[2]: graphs[WITHIN[2]].T})


def test_a_wrong_width(device, batch):
    _, fused = twins(conv(LAYERS["mean"]), device)
    text = r"^HeteroConv: the sources of \('d', 'to6', 'c'\) must have 4 features .* \[6, 3\]"
    with pytest.raises(RuntimeError, match=text):
        fused(*batch(widths={"d": 3}))


def test_a_wrong_bias(device, batch):
    _, fused = twins(conv(LAYERS["mean"]), device)
    bias = fused.convs[TYPES[1]].lin_l.bias
    bias.data = bias.data[:3]
    with pytest.raises(RuntimeError, match=r"bias of \('b', 'to1', 'a'\) must have shape \[4\]"):
        fused(*batch())


def test_results_of_two_widths_are_not_broadcast(device, batch):
    layers = {TYPES[0]: stock.SAGEConv(K, 1), TYPES[3]: stock.SAGEConv(K, 3)}
    with pytest.raises(RuntimeError, match=r"into 'b' must give results of one shape"):
        twins(stock.HeteroConv(layers), device)[1](*batch())


@pytest.mark.parametrize("make", [LAYERS["mean"], LAYERS["max"], lambda: stock.GCNConv(K, K)])
def test_the_calls_do_not_grow_with_the_edge_types(device, batch, make):
    def count(repeats):
        types = [(s, f"{name}_{i}", d) for s, name, d in WITHIN for i in range(repeats)]
        (_, fused), inputs = twins(conv(make, types), device), batch(types)
        with (
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd.profiler.profile() as profile,
            trace.recording() as ran,
        ):
            outs = list(fused(*inputs).values())
            torch.autograd.grad(outs, list(fused.parameters()), outs)
        views = "select", "as_strided", "narrow", "slice", "unsqueeze", "view", "detach"
        names = [
            e.name
            for e in profile.function_events
            if e.cpu_parent is None or "flat" in e.cpu_parent.name
        ]
        # A call's own launches may follow the size of its input.
        calls = [n for n in ran if n.isidentifier()]
        return len(calls), [n for n in names if n.startswith("aten::") and n[6:] not in views]

    if count(1)[0] == 0:
        pytest.skip("the fallback loops over the types")
    assert count(2) == count(7)


METADATA = list(NODES)[:3], [each for each in TYPES if "d" not in each[0]]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.twice = stock.SAGEConv((-1, -1), K), stock.GraphConv(K, K, "max")
        self.norm, self.skip = stock.BatchNorm(K), stock.Linear(-1, K)

    def forward(self, x, edge_index):
        x = self.norm(self.first(x, edge_index) + self.skip(x)).relu_()
        return self.twice(self.twice(x, edge_index), edge_index)


@pytest.mark.slow
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min", "mul"])
@pytest.mark.parametrize(
    "make", [Net, lambda: stock.GraphSAGE((-1, -1), K, 3)], ids=["own", "pygs"]
)
def test_to_hetero(device, batch, make, aggr):
    models = twins(stock.to_hetero(make(), METADATA, aggr), device)
    inputs = batch(METADATA[1], widths={"a": 3})
    for read in lambda out: out, lambda out: out["c"]:
        assert_agree(*models, *inputs, read=read)
    assert_together(models[1])
    assert list(models[1].state_dict()) == list(models[0].state_dict())


def test_to_hetero_can_be_copied_stored_and_accelerated_again(device, batch):
    (reference, fused), inputs = twins(stock.to_hetero(Net(), METADATA), device), batch(METADATA[1])
    assert_agree(reference, fused, *inputs)
    assert "torch.add" not in fused.code
    for again in copy.deepcopy(fused), pickle.loads(pickle.dumps(fused)), accelerate(fused):
        assert_agree(reference, again, *inputs)
        assert_together(again)


def test_to_hetero_names_the_edge_type(device, batch):
    (_, fused), (xs, graphs) = twins(stock.to_hetero(Net(), METADATA), device), batch(METADATA[1])
    fused(xs, graphs)
    graphs[TYPES[3]][0, 0] = 5
    with pytest.raises(IndexError, match=r"^to_hetero: .*'c__to3__b'.* is 5$"):
        fused(xs, graphs)
