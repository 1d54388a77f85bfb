"""A fused layer reads its edge types once, and still notices every change."""

import collections
import copy
import gc
import pickle
import weakref

import pytest
import torch
import torch_geometric.nn as stock
from torch.nn import Parameter
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import assert_agree, edges, results, twins

from pyg_lib.nn import GroupedModuleDict, _siblings, report

TYPES = AB, BA, AA, OTHER_AB = [
    (s, f"to{i}", d) for i, (s, d) in enumerate(["ab", "ba", "aa", "ab"])
]
K = 4


@pytest.fixture
def batch(features, device):
    def draw(a=5, b=8, count=11):
        nodes = {"a": a, "b": b}
        xs = {key: features(rows, K) for key, rows in nodes.items()}
        return xs, {t: edges(count, nodes[t[0]], nodes[t[2]], device) for t in TYPES}

    return draw


@pytest.fixture
def readings(monkeypatch):
    """Gets an entry whenever a layer reads its edge types."""
    seen, read = [], _siblings._read
    monkeypatch.setattr(_siblings, "_read", lambda *args: seen.append(1) or read(*args))
    return seen


def hetero(make=lambda: stock.SAGEConv(K, K), aggr="sum"):
    return stock.HeteroConv({each: make() for each in TYPES}, aggr)


def beside_attention():
    model = hetero(lambda: stock.GINConv(torch.nn.Linear(K, K)))
    model.convs[BA] = stock.GATConv(K, K, add_self_loops=False)
    return model


MODELS = {
    "sum": hetero,
    "cat": lambda: hetero(aggr="cat"),
    "normalize": lambda: hetero(lambda: stock.SAGEConv(K, K, normalize=True), "mean"),
    "beside attention": beside_attention,
    "to_hetero": lambda: stock.to_hetero(stock.GraphSAGE(K, K, 1), (["a", "b"], TYPES)),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_reading_serves_batches_of_any_size(device, batch, readings, name):
    models = twins(MODELS[name](), device)
    for sizes in (6, 6, 9), (3, 9, 20), (7, 2, 0):
        assert_agree(*models, *batch(*sizes), is_fused=None)
        assert_agree(*models, *batch(*sizes), read=lambda out: out["b"], is_fused=None)
    assert len(readings) == 1


def negate(_, inputs, out):
    return -out


def replace_the_hooks(layer):
    layer.lin_l._forward_hooks = collections.OrderedDict()
    layer.lin_l.register_forward_hook(negate)


def hold_the_bias_as_a_buffer(layer):
    bias = 2 * layer.lin_l.bias.detach()
    del layer.lin_l.bias
    layer.lin_l.register_buffer("bias", bias)


CHANGES = {
    "hook": lambda layer: layer.register_forward_hook(negate),
    "message hook": lambda layer: layer.register_message_forward_hook(negate),
    "inner hook": lambda layer: layer.lin_r.register_forward_hook(negate),
    "hook on the aggregation": lambda layer: layer.aggr_module.register_forward_hook(negate),
    "new table of hooks": replace_the_hooks,
    "gradient hook": lambda layer: layer.lin_l.weight.register_hook(lambda grad: 2 * grad),
    "method": lambda layer: setattr(layer, "update", torch.sin),
    "inner method": lambda layer: setattr(layer.lin_r, "forward", torch.sin),
    "option": lambda layer: setattr(layer, "normalize", True),
    "flow": lambda layer: setattr(layer, "flow", "target_to_source"),
    "aggregation": lambda layer: setattr(layer, "aggr_module", stock.aggr.MaxAggregation()),
    "inner layer": lambda layer: setattr(layer, "lin_r", copy.deepcopy(layer.lin_l)),
    "no bias": lambda layer: setattr(layer.lin_l, "bias", None),
    "new bias": lambda layer: setattr(layer.lin_r, "bias", Parameter(layer.lin_l.bias.data + 1)),
    "new weight": lambda layer: setattr(layer.lin_l, "weight", Parameter(-layer.lin_l.weight.data)),
    "buffer": hold_the_bias_as_a_buffer,
    "parametrization": lambda layer: parametrize.register_parametrization(
        layer.lin_l, "weight", torch.nn.Tanh()
    ),
    "frozen": lambda layer: layer.requires_grad_(False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_a_layer_is_seen(device, batch, name):
    models, inputs = twins(hetero(), device), batch()
    assert_agree(*models, *inputs)
    for model in models:
        CHANGES[name](model.convs[AA])
    for read in lambda out: out, lambda out: out["b"]:
        assert_agree(*models, *inputs, read=read, is_fused=None)


def test_a_method_that_comes_as_an_attribute_goes_is_seen(device, batch):
    models, inputs = twins(hetero(), device), batch()
    inner = [model.convs[AA].lin_r for model in models]
    for linear in inner:
        linear.label = "root"
    assert_agree(*models, *inputs)
    for linear in inner:
        del linear.label
        linear.forward = torch.sin
    assert_agree(*models, *inputs, is_fused=None)


def test_a_change_to_a_class_or_a_hook_for_all_modules_is_seen(device, batch, monkeypatch):
    models, inputs = twins(hetero(), device), batch()
    assert_agree(*models, *inputs)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, out: -out if isinstance(module, stock.Linear) else None
    ):
        assert_agree(*models, *inputs, is_fused=None)
    monkeypatch.setattr(stock.Linear, "forward", lambda self, x: x @ self.weight)
    assert_agree(*models, *inputs, is_fused=None)


def test_a_layer_joins_again_once_nobody_watches_it(device, batch):
    (_, fused), (xs, graphs) = twins(hetero(), device), batch()

    def is_together():
        fused(xs, graphs)
        return len(report(fused)) == 1

    weight = fused.convs[AB].lin_l.weight
    for register in 2 * (
        fused.convs[AB].register_forward_hook,
        xs["b"].register_hook,
        weight.register_hook,
    ):
        with register(lambda *_: None):
            assert not is_together()
        assert is_together()
    fused.convs[AA](xs["a"], graphs[AA])
    assert is_together()


def test_tensors_that_were_one_may_part(device, batch):
    models, (xs, graphs) = twins(hetero(), device), batch(6, 6)
    for model in models:
        model.convs[AB].lin_l.weight = model.convs[BA].lin_l.weight
    assert_agree(*models, dict.fromkeys(xs, xs["a"]), graphs)
    assert_agree(*models, xs, dict.fromkeys(graphs, graphs[AB]))
    assert_agree(*models, xs, graphs)
    for model in models:
        CHANGES["new weight"](model.convs[AB])
    assert_agree(*models, xs, graphs)


def checkpointed(model, *inputs):
    torch.manual_seed(0)
    out = checkpoint(model, *inputs, use_reentrant=False)["a"]
    return out, torch.autograd.grad(out.sin().sum(), list(model.parameters()), allow_unused=True)


def test_a_checkpoint_recomputes_alike_after_another_batch(device, batch):
    xs, graphs = batch(6, 6)

    def run(model):
        batches = dict.fromkeys(xs, xs["a"]), xs
        outs = [checkpoint(model, each, graphs, use_reentrant=False)["b"] for each in batches]
        return torch.autograd.grad(sum(outs).sin().sum(), list(xs.values()))

    assert_close(*map(run, twins(hetero(), device)))


def test_a_batch_that_does_not_fit_leaves_no_trace(device, batch):
    (_, fused), (xs, graphs) = twins(hetero(lambda: stock.GraphConv(K, K)), device), batch()
    weights = {t: torch.rand_like(e[0].double()) for t, e in graphs.items()}
    with pytest.raises(RuntimeError, match="must match the size"):
        fused(xs, graphs, weights | {AB: weights[AB][:3]})
    fused(xs, graphs, weights)
    assert len(report(fused)) == 1


@pytest.mark.usefixtures("grouped_on_the_cpu")
@pytest.mark.parametrize("make", [lambda: stock.Linear(-1, K), lambda: torch.nn.LazyLinear(K)])
def test_the_first_call_of_a_lazy_dict_may_be_checkpointed(device, features, make):
    grouped = GroupedModuleDict({key: make() for key in "abcd"}).to(device, torch.float64)
    xs = {key: features(3, K) for key in grouped}
    assert_close(checkpointed(grouped, xs), checkpointed(grouped, xs))


@pytest.mark.parametrize("kind", [stock.SAGEConv, stock.GraphConv, stock.GCNConv])
def test_the_first_call_of_lazy_layers_may_be_checkpointed(device, batch, kind):
    models, inputs = twins(stock.HeteroConv({AA: kind(-1, K)}), device), batch()
    assert_close(*(checkpointed(model, *inputs) for model in models))


def test_other_arguments_are_read_again(device, batch):
    models, (xs, graphs) = twins(hetero(lambda: stock.GraphConv(K, K)), device), batch()
    weights = {t: torch.rand_like(e[0].double()) for t, e in graphs.items()}
    for changed in weights[AB][:1], weights[AB].clone().requires_grad_(), weights[AB].float():
        assert_agree(*models, xs, graphs, weights)
        assert_agree(*models, xs, graphs, weights | {AB: changed}, is_fused=None)
    fused = models[1]
    fused(xs, graphs)
    with pytest.raises(RuntimeError, match=r"destinations of \('a', 'to0', 'b'\) must have 4"):
        fused(xs | {"b": xs["b"][:, :3]}, graphs)
    with pytest.raises(ValueError, match=r"in shape \[2, edges\]"):
        fused(xs, graphs | {AB: graphs[AB][:1]})
    with pytest.raises(RuntimeError, match=r"must have 4 features of torch\.float32"):
        fused.float()(xs, graphs)


def test_a_change_of_autocast_is_seen(device, batch):
    (_, fused), (xs, graphs) = twins(hetero(), device), batch()
    xs = {key: x.float() for key, x in xs.items()}
    for enabled in False, True, False:
        with torch.autocast(device.type, torch.bfloat16, enabled):
            out = fused.float()(xs, {AB: graphs[AB]})["b"]
        assert out.dtype == (torch.bfloat16 if enabled else torch.float32)


def test_it_keeps_neither_a_batch_nor_a_parameter_nor_its_owner(device, batch):
    (_, fused), (xs, graphs) = twins(hetero(), device), batch()
    fused.convs[AA].register_forward_hook(lambda *_, owner=fused: None)
    fused(xs, graphs)
    gone = [weakref.ref(each) for each in (xs["a"], graphs[AB], fused.convs[AB].lin_l.weight)]
    CHANGES["new weight"](fused.convs[AB])
    del xs, graphs
    assert [each() for each in gone] == [None] * 3
    owner = weakref.ref(fused)
    del fused
    gc.collect()
    assert owner() is None


def test_backward_frees_the_plan_unless_the_graph_is_retained(device, batch):
    out = twins(hetero(), device)[1](*batch())["b"]
    sources, loss = weakref.ref(out.grad_fn.plan.pairs.source), out.sum()
    loss.backward(retain_graph=True)
    assert sources() is not None
    loss.backward()
    assert sources() is None
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_copies_and_pickles_start_afresh(device, batch):
    (reference, fused), inputs = twins(hetero(), device), batch()
    assert_agree(reference, fused, *inputs)
    assert b"_Memo" not in pickle.dumps(fused)
    for again in copy.deepcopy(fused), pickle.loads(pickle.dumps(fused)):
        assert_agree(reference, again, *inputs)


@pytest.mark.usefixtures("grouped_on_the_cpu")
@pytest.mark.parametrize("make", [lambda: torch.nn.Linear(K, K), lambda: torch.nn.LayerNorm(K)])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.register_forward_hook(negate),
        lambda layer: setattr(layer, "forward", torch.sin),
        lambda layer: setattr(layer, "eps", 0.5),
        lambda layer: setattr(layer, "bias", None),
        lambda layer: setattr(layer, "weight", Parameter(-layer.weight.data)),
    ],
)
def test_a_change_in_a_grouped_dict_is_seen(device, features, make, change):
    grouped = GroupedModuleDict({key: make() for key in "abcde"}).to(device, torch.float64)
    grouped({key: features(2, K) for key in grouped})
    change(grouped["c"])
    xs = {key: features(rows, K) for rows, key in enumerate(grouped)}
    found = results(grouped, (xs,))
    grouped.forward = lambda xs: {key: grouped[key](x) for key, x in xs.items()}
    assert_close(found, results(grouped, (xs,)))
