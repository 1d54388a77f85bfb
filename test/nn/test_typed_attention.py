"""`HGTConv`, `HANConv` and `RGATConv` against PyG's."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as stock
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from twins import assert_agree, edges, results, twins

import pyg_lib.nn
from pyg_lib.nn import accelerate, report
from pyg_lib.ops._aggregate import flat_graph
from pyg_lib.ops._graph import pairs

pytestmark = pytest.mark.usefixtures("stock_loops")
slow = pytest.mark.slow

K = 6
NODES = {"source": 5, "a": 9, "b": 7, "alone": 3}
TYPES = [("a", "to", "b"), ("b", "to", "a"), ("source", "to", "b"), ("a", "in", "a")]
each_kind = pytest.mark.parametrize("kind", [stock.HGTConv, stock.HANConv])
ON_HOST = [torch.profiler.ProfilerActivity.CPU]
WITHIN = {"attention_mechanism": "within-relation"}
PRODUCT = {"attention_mode": "multiplicative-self-attention"}


@pytest.fixture
def batch(device, features):
    def draw(nodes=NODES, widths=None, types=TYPES, count=20):
        xs = {name: features(rows, (widths or {}).get(name, K)) for name, rows in nodes.items()}
        sizes = {each: (nodes[each[0]], nodes[each[2]]) for each in types}
        return xs, {
            each: edges(count * all(size), max(size[0], 1), size[1], device)
            for each, size in sizes.items()
        }

    return draw


@pytest.fixture
def graph(device, features):
    def draw(count=40):
        return features(9, K), edges(count, 9, 9, device), torch.randint(3, (count,), device=device)

    return draw


def layers(kind, device, widths=K, out=K, types=TYPES, **options):
    return twins(kind(widths, out, (list(NODES), types), heads=2, **options), device)


def present(out):
    return [each for each in tree_leaves(out) if each is not None]


def agree(reference, fused, *args, is_fused=True, read=present, **options):
    assert_agree(reference, fused, *args, is_fused=None, read=read, **options)
    assert report(fused)[0].fused is is_fused, report(fused)


@each_kind
@pytest.mark.parametrize("out", [K, pytest.param(4, marks=slow)])
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
@pytest.mark.parametrize("read", [present, lambda out: out["a"].relu_()], ids=["all", "one"])
def test_results_and_missing_gradients(kind, out, order, read, device, batch):
    reference, fused = layers(kind, device, out=out)
    agree(reference, fused, *batch(), read=read, order=order)
    assert all(row.fused for row in report(fused))


@slow
@each_kind
@pytest.mark.parametrize(
    "options",
    [
        {"count": 0},
        {"count": 3},
        {"nodes": NODES | {"b": 0}},
        {"nodes": NODES | {"source": 0}},
        {"types": TYPES[2:]},
        {"nodes": {"a": 9}, "types": TYPES[3:]},
    ],
    ids=["no edges", "few", "no destinations", "no sources", "some edge types", "one node type"],
)
def test_empty_and_absent_types(kind, options, device, batch):
    agree(*layers(kind, device), *batch(**options))


@slow
@each_kind
def test_other_widths_and_lazy_ones(kind, device, batch):
    widths = dict.fromkeys(NODES, K) | {"b": 3, "source": 5}
    inputs, (reference, fused) = batch(widths=widths), layers(kind, device, widths)
    agree(reference, fused, *inputs, read=lambda out: out["b"])
    _, lazy = layers(kind, device, -1)
    lazy(*inputs)
    assert report(lazy)[0].fused
    reference.load_state_dict(lazy.state_dict())
    agree(reference, lazy, *inputs)


@each_kind
def test_any_order_of_the_dicts(kind, device, batch):
    (reference, fused), (xs, graphs) = layers(kind, device), batch()
    backwards = {each: EdgeIndex(ids.int()) for each, ids in reversed(graphs.items())}
    assert_close(fused(dict(reversed(xs.items())), backwards), reference(xs, graphs))


def test_hgt_without_edge_types(device, batch):
    (reference, fused), (xs, graphs) = layers(stock.HGTConv, device), batch(count=0)
    assert_close(fused(xs, {}), reference(xs, graphs))


@slow
@pytest.mark.parametrize("nodes", [NODES, NODES | {"b": 0}])
def test_semantic_weights(nodes, device, batch):
    pair, inputs = layers(stock.HANConv, device), batch(nodes)
    for read in present, lambda out: out[1]["a"]:
        agree(*pair, *inputs, True, read=read)


@slow
def test_han_drops_weights_only_in_training(device, batch):
    """A lone edge has a weight of 1, so each head is dropped or scaled."""
    reference, fused = layers(stock.HANConv, device, dropout=0.75)
    xs, loops = batch({"a": 4000}, types=[])[0], torch.arange(4000, device=device).expand(2, -1)
    agree(reference.eval(), fused.eval(), xs, {TYPES[3]: loops})
    whole, dropped = (fused.train(mode)(xs, {TYPES[3]: loops})["a"] for mode in (False, True))
    assert_close(dropped, 4 * whole * (dropped != 0))
    assert 0.2 < dropped.count_nonzero() / whole.count_nonzero() < 0.3


@each_kind
def test_errors_name_the_type(kind, device, batch):
    (_, fused), (xs, graphs) = layers(kind, device), batch()
    with pytest.raises(RuntimeError, match=r"'b' must have 6 features.*\[7, 5\]"):
        fused(xs | {"b": xs["b"][:, 1:]}, graphs)
    for ids in graphs[TYPES[1]].T, graphs[TYPES[1]][0], graphs[TYPES[1]].float():
        with pytest.raises(ValueError, match=r"'b', 'to', 'a'\) must .* \[2, edges\], .* shape"):
            fused(xs, graphs | {TYPES[1]: ids})
    graphs[TYPES[1]][0, 3] = 7
    with pytest.raises(IndexError, match=r"source .*'b', 'to', 'a'.*\[0, 7\).*edge 3 is 7"):
        fused(xs, graphs)


@slow
@pytest.mark.parametrize(
    ("kind", "name", "is_fused"),
    [
        (stock.HGTConv, "kqv_lin", True),
        (stock.HGTConv, "out_lin.lins.a", True),
        (stock.HGTConv, "k_rel", False),
        (stock.HGTConv, "aggr_module", False),
        (stock.HANConv, "proj.a", True),
        (stock.HANConv, "k_lin", False),
    ],
)
def test_hooks_inside_are_called(kind, name, is_fused, device, batch):
    pair = layers(kind, device)
    for layer in pair:
        layer.get_submodule(name).register_forward_hook(lambda *io: tree_map(torch.sin, io[2]))
    agree(*pair, *batch(), is_fused=is_fused)


@slow
@each_kind
def test_launches_do_not_grow_with_the_edge_types(kind, device, batch):
    def products_and_sums(copies):
        types = [(s, f"{name}{i}", d) for s, name, d in TYPES for i in range(copies)]
        (_, fused), inputs = layers(kind, device, types=types), batch(types=types)
        with torch.profiler.profile(activities=ON_HOST) as profile:
            results(fused, inputs, read=present)
        names = "pyg", "aten::add", "aten::mul", "aten::mm", "aten::cat", "aten::index"
        return sum(event.name.startswith(names) for event in profile.events())

    assert products_and_sums(2) == products_and_sums(6) > 0


@slow
@pytest.mark.parametrize("kind", [stock.HGTConv, stock.HANConv, stock.RGATConv])
def test_spare_pairs_change_nothing(kind, device, batch, graph, monkeypatch):
    """In a CUDA graph, a plan has room for all pairs that could occur."""
    for module in flat_graph, pairs:
        monkeypatch.setattr(module, "read_record", lambda *_: None)
    if kind is stock.RGATConv:
        agree(*twins(kind(K, 4, 3, heads=2, **WITHIN), device), *graph(9))
    else:
        for count in 3, 20:
            agree(*layers(kind, device), *batch(count=count))


@slow
@each_kind
def test_a_hook_on_an_unused_parameter_is_not_called(kind, device, batch):
    (_, fused), calls = layers(kind, device), []
    unused = fused.skip["b"] if kind is stock.HGTConv else fused.proj["source"].weight
    unused.register_hook(calls.append)
    fused(*batch())["a"].sum().backward()
    assert unused.grad is None
    assert not calls


@slow
@pytest.mark.parametrize("kind", [stock.HGTConv, stock.HANConv, stock.RGATConv])
def test_nothing_as_large_as_a_row_for_each_edge(kind, batch, graph, device):
    if device.type != "cpu":
        pytest.skip("a GPU's workspaces are larger than this graph")
    if kind is stock.RGATConv:
        (_, fused), inputs = twins(kind(K, 32, 3, heads=2), device), graph(4000)
    else:
        (_, fused), inputs = layers(kind, device, out=64), batch(count=1000)
    with torch.profiler.profile(activities=ON_HOST, profile_memory=True) as profile:
        results(fused, inputs, read=present)
    assert 0 < max(each.self_cpu_memory_usage for each in profile.events()) < 4000 * 64 * 8 / 4


def test_our_classes_can_be_made_directly(device, batch, graph):
    for layer, inputs in (
        (pyg_lib.nn.HGTConv(K, K, (list(NODES), TYPES)), batch()),
        (pyg_lib.nn.HANConv(K, K, (list(NODES), TYPES)), batch()),
        (pyg_lib.nn.RGATConv(K, K, 3), graph()),
    ):
        layer.to(device, torch.float64)(*inputs)
        assert all(row.fused for row in report(layer))


@pytest.mark.parametrize(
    "options",
    [
        {},
        WITHIN | PRODUCT | {"dim": 3, "num_bases": 2, "edge_dim": 2},
        *(
            pytest.param(options, marks=slow)
            for options in (
                WITHIN | {"num_blocks": 2, "edge_dim": 2, "bias": False},
                PRODUCT | {"dim": 2, "concat": False, "dropout": 0.4},
                PRODUCT | {"dim": 2, "mod": "additive"},
                {"mod": "additive", "concat": False, "aggr": "mean"},
                {"mod": "f-additive", "negative_slope": 0.5},
                WITHIN | {"mod": "f-scaled"},
                PRODUCT | {"num_blocks": 2, "mod": "f-additive"},
                {"num_blocks": 2, "dropout": 0.4},
            )
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
def test_rgat(options, order, device, graph, features):
    pair = twins(stock.RGATConv(K, 4, 4, heads=2, **options), device)
    edge_attr = features(40, 2) if "edge_dim" in options else None
    agree(*pair, *graph(), edge_attr, order=order)
    agree(*pair, *graph(), edge_attr, None, True, read=lambda out: (out[0], out[1][1]))


@slow
@pytest.mark.parametrize("options", [{}, WITHIN | {"num_blocks": 2}])
def test_rgat_without_edges(options, device, graph):
    _, fused = twins(stock.RGATConv(K, 4, 3, heads=2, **options), device)
    out, _ = results(fused, graph(0))
    assert_close(out, fused.bias.expand(9, 8))


def test_rgat_refuses_a_relation_with_pygs_class_of_error(device, graph):
    x, edge_index, edge_type = graph()
    edge_type[5] = 3
    _, fused = twins(stock.RGATConv(K, 4, 3), device)
    with pytest.raises(IndexError, match=r"RGATConv: 'edge_type' must lie in \[0, 3\)"):
        fused(x, edge_index, edge_type)


@pytest.mark.parametrize("options", [{"mod": "scaled"}, {"aggr": "max"}])
def test_what_rgat_leaves_to_pyg(options, device, graph):
    agree(*twins(stock.RGATConv(K, 4, 3, **options), device), *graph(), is_fused=False)


def test_rgat_refuses_bad_input(device, graph, features):
    _, fused = twins(stock.RGATConv(K, 4, 3, edge_dim=2), device)
    x, edge_index, edge_type = graph()
    with pytest.raises(IndexError, match="'edge_attr' must have a row for each of the 40"):
        fused(x, edge_index, edge_type, features(1, 2))
    with pytest.raises(RuntimeError, match="'x' must have 6 features"):
        fused(x[:, 1:], edge_index, edge_type)
    with pytest.raises(RuntimeError, match=r"[Ff]loat"):
        fused(x.float(), edge_index, edge_type)
    with pytest.raises(RuntimeError, match="edge_type"):
        fused(x, edge_index, edge_type + 1)
    with pytest.raises(ValueError, match=r"^RGATConv: 'edge_index' must .* shape \[40, 2\]$"):
        fused(x, edge_index.T, edge_type)
    edge_index[1, 5] = 9
    with pytest.raises(IndexError, match=r"destination .*edge 5 is 9"):
        fused(x, edge_index, edge_type)


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("with_autocast", [False, True])
@pytest.mark.parametrize(
    "name", ["HGTConv", "HGTConv-narrow", "HANConv", "RGATConv", "RGATConv-diagonal"]
)
def test_dtypes_are_pygs(name, dtype, with_autocast, device, batch, graph):
    if name.startswith("RGATConv"):
        blocks = K if "diagonal" in name else None
        reference, inputs = stock.RGATConv(K, K, 3, None, blocks, heads=2, bias=False), graph()
    else:
        kind, out = getattr(stock, name[:7]), 4 if "narrow" in name else K
        reference, inputs = kind(K, out, (list(NODES), TYPES), heads=2), batch()
    inputs = tree_map(lambda t: t.detach().to(dtype) if t.is_floating_point() else t, inputs)
    with torch.autocast(device.type, torch.bfloat16, enabled=with_autocast):
        expected = present(reference.to(device, dtype)(*inputs))
        found = present(accelerate(reference)(*inputs))
    assert [each.dtype for each in found] == [each.dtype for each in expected]
    sum(each.sum() for each in found).backward()
    assert report(reference)[0].fused


@each_kind
def test_the_first_call_of_a_lazy_layer_may_be_checkpointed(kind, device, batch):
    pair = layers(kind, device, -1)
    for layer in pair:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    agree(*pair, *batch())


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}], ids=str)
def test_rgat_may_be_added_to_its_input_in_place(options, device, graph):
    def residual(forward, x, *others):
        hidden = x.clone()
        return hidden.add_(forward(hidden, *others))

    pair = twins(stock.RGATConv(K, K, 3, **options), device)
    for layer in pair:
        layer.forward = partial(residual, layer.forward)
    agree(*pair, *graph())


@pytest.mark.parametrize("empty", [{"b": 0}, {"a": 0, "b": 0}], ids=str)
def test_an_empty_output_gives_the_semantic_attention_no_gradient(empty, device, batch):
    agree(*layers(stock.HANConv, device), *batch(NODES | empty), read=lambda out: out["b"])


def crowded(name, device):
    """With a hub that the kernels cut, and rows that fill a warp."""
    torch.manual_seed(0)
    x = torch.randn(300, K, dtype=torch.float64, device=device, requires_grad=True)
    ends = [edges(count, 300, 300, device) for count in (6000, 200, 1500)]
    ends[0][1, :3000] = ends[2][0, :1200] = 7
    if name.startswith("RGATConv"):
        options = WITHIN | PRODUCT | {"num_blocks": 2, "dim": 2} if "blocks" in name else {}
        pair = twins(stock.RGATConv(K, 32, 6, heads=4, **options), device)
        return pair, (x, torch.cat(ends, 1), torch.randint(5, (7700,), device=device))
    types = [TYPES[0], TYPES[1], TYPES[3]]
    pair = layers(getattr(stock, name), device, out=128, types=types)
    return pair, ({"a": x, "b": x.detach().flip(0)}, dict(zip(types, ends, strict=True)))


each_name = pytest.mark.parametrize("name", ["HGTConv", "HANConv", "RGATConv"])


@slow
@pytest.mark.parametrize("name", ["HGTConv", "HANConv", "RGATConv", "RGATConv-blocks"])
def test_hubs_on_every_backend(name, anywhere):
    (reference, fused), inputs = crowded(name, anywhere)
    agree(reference, fused, *inputs)

    def flat(model, inputs):
        out, grads = results(model, inputs, read=lambda out: [y / 100 for y in present(out)])
        return [torch.cat([t.flatten() for t in present(each)]).double() for each in (out, grads)]

    narrow = tree_map(lambda t: t.float() if t.is_floating_point() else t, inputs)
    found, again = (flat(fused.float(), narrow) for _ in range(2))
    assert_close(found, again, rtol=0, atol=0)
    for actual, exact in zip(found, flat(reference, inputs), strict=True):
        assert (actual - exact).norm() < 1e-4 * exact.norm()


@each_name
def test_first_derivatives_are_those_that_can_be_differentiated(name, device, batch, graph):
    """With dropout, whose draws the second pass must not repeat."""
    if name == "RGATConv":
        (_, fused), inputs = twins(stock.RGATConv(K, 4, 3, heads=2, dropout=0.5), device), graph()
    else:
        options = {"dropout": 0.5} if name == "HANConv" else {}
        (_, fused), inputs = layers(getattr(stock, name), device, **options), batch()
    loss = sum(each.sin().sum() for each in present(fused(*inputs)))
    grad = partial(torch.autograd.grad, loss, list(fused.parameters()), allow_unused=True)
    assert_close(grad(retain_graph=True), grad(create_graph=True))


@slow
@each_name
def test_any_one_tensor_may_be_trained(name, device, batch, graph):
    if name == "RGATConv":
        pair, inputs = twins(stock.RGATConv(K, 4, 3, heads=2), device), graph()
        keys = "weight", "k"
    else:
        pair, inputs = layers(getattr(stock, name), device), batch()
        keys = (
            ("q", "lin_src.a__in__a") if name == "HANConv" else ("v_rel.weight", "p_rel.a__in__a")
        )
    agree(*(layer.requires_grad_(False) for layer in pair), *inputs)
    for key in keys:
        for layer in pair:
            layer.requires_grad_(False).get_parameter(key).requires_grad_()
        for order in 1, 2:
            agree(*pair, *tree_map(torch.detach, inputs), order=order)


@pytest.mark.parametrize(
    ("name", "key"),
    [("HANConv", "q"), ("HANConv", "k_lin.bias"), ("HGTConv", "v_rel.weight"), ("RGATConv", "k")],
)
def test_a_parameter_of_another_shape_reaches_no_kernel(name, key, device, batch, graph):
    if name == "RGATConv":
        (_, fused), inputs = twins(stock.RGATConv(K, 4, 3, heads=2), device), graph()
    else:
        (_, fused), inputs = layers(getattr(stock, name), device), batch()
    parameter = fused.get_parameter(key)
    parameter.data = torch.cat([parameter.data] * 3, -1)
    with pytest.raises(RuntimeError, match=r"size|shape"):
        fused(*inputs)


@each_kind
def test_a_layer_frozen_after_forward_still_has_a_second_derivative(device, batch, kind):
    (xs, graph), found = batch(), []
    for layer in layers(kind, device):
        out = layer(xs, graph)["a"]
        layer.requires_grad_(False)
        (grad,) = torch.autograd.grad(out.sin().sum(), xs["a"], create_graph=True)
        found.append((grad, *torch.autograd.grad(grad.square().sum(), xs["a"])))
    assert_close(*found)


def test_hgt_takes_float16_under_autocast_to_bfloat16(device, batch):
    (xs, graph), found = batch(), []
    for layer in layers(stock.HGTConv, device):
        with torch.autocast(device.type, torch.bfloat16):
            found.append(layer.float()({key: x.half() for key, x in xs.items()}, graph)["a"])
    assert found[0].dtype == found[1].dtype
    assert (found[0] - found[1]).norm() < 2**-5 * found[0].norm()


@slow
@pytest.mark.parametrize("with_autocast", [True, False])
@pytest.mark.parametrize("order", [1, 2])
def test_hgt_in_float16_takes_pygs_loss_scale(with_autocast, order, device, batch):
    """Small priors and gates would overflow, were they multiplied into the weights."""
    (xs, graphs), dtype = batch(), torch.float32 if with_autocast else torch.float16
    xs = {key: x.detach().to(dtype) for key, x in xs.items()}
    pair = [layer.to(dtype) for layer in layers(stock.HGTConv, device)]
    for layer in pair:
        for prior in layer.p_rel.values():
            prior.requires_grad_(with_autocast).detach().fill_(2**-5)
        for gate in layer.skip.values():
            gate.requires_grad_(with_autocast).detach().fill_(-1)

    def gradients(layer, scale):
        with torch.autocast(device.type, torch.float16, enabled=with_autocast):
            loss = sum(out.float().sin().sum() for out in layer(xs, graphs).values())
        trained = [each for each in layer.parameters() if each.requires_grad]
        grads = torch.autograd.grad(
            loss * scale, trained, allow_unused=True, create_graph=order == 2
        )
        return torch.cat([grad.flatten().double() / scale for grad in present(grads)])

    scales = (2 ** (step / 2) for step in range(32, 0, -1))
    scale = 0.9 * next(each for each in scales if gradients(pair[0], each).isfinite().all())
    expected, found = (gradients(layer, scale) for layer in pair)
    assert (found - expected).norm() < 2**-8 * expected.norm()


@pytest.mark.parametrize("options", [{}, PRODUCT], ids=["additive", "multiplicative"])
def test_rgat_in_float16_holds_a_large_weight_gradient(options, device, graph):
    """PyG adds it up in float32, so the limit to compare with is that of float16 itself."""
    (x, *rest), (exact, fused) = graph(), twins(stock.RGATConv(K, 4, 3, heads=2, **options), device)
    (expected,) = torch.autograd.grad(exact(x, *rest).sum(), exact.weight)
    scale = 2**14 / expected.abs().max()
    with torch.autocast(device.type, torch.float16):
        out = fused.float()(x.float(), *rest)
    (found,) = torch.autograd.grad(out.double().sum() * scale, fused.weight)
    assert (found / scale - expected).norm() < 2**-8 * expected.norm()
