"""Whatever worked on the stock layer works after `accelerate`: each row of `ROWS` in each cell."""

import copy
import functools
import io
import pickle
from fnmatch import fnmatch

import pytest
import torch
import workers
from layer_rows import ROWS, WIDTH, masking_by_relation
from torch.export import Dim
from torch.nn.parameter import is_lazy
from torch.testing import assert_close
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing

from pyg_lib.nn import accelerate
from pyg_lib.nn._passing import Passing

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"),
    pytest.mark.parametrize("name", ROWS),
    pytest.mark.usefixtures("stock_loops", "grouped_on_the_cpu"),
]
SIZES = (13, 41), (22, 57)


class Case:
    """A row's stack, as the stock reference or as the model under test, and two graphs."""

    def __init__(self, name, device, is_accelerated):
        self.row, self.device, self.is_accelerated = ROWS[name], device, is_accelerated
        torch.manual_seed(0)
        self.stock = self.build(WIDTH)
        for parameter in self.stock.parameters():
            torch.nn.init.normal_(parameter, std=0.4)  # Biases start at zero.
        self.model = self.convert(copy.deepcopy(self.stock))
        self.graphs = [workers.to(device, self.stock.draw(*size)) for size in SIZES]

    def build(self, width):
        return self.row.stack(self.row.layer(width), self.row.layer(width)).to(self.device)

    def convert(self, model):
        return accelerate(model) if self.is_accelerated else model

    def double(self):
        self.stock.double(), self.model.double()
        self.graphs = [[t.double() if t.is_floating_point() else t for t in g] for g in self.graphs]
        return self

    def agrees(self, model, graphs=None):
        """In the result and in all gradients, missing ones too."""
        for graph in graphs or self.graphs:
            assert_close(results(model, graph), results(self.stock, graph), atol=2e-5, rtol=1e-4)


def gradients(model):
    """A parameter without a gradient has no key, and so differs from one with zeros."""
    named = workers.gradients(model).items()
    return {key.removeprefix("_orig_mod."): grad for key, grad in named if grad is not None}


def results(model, graph, autocast=False):
    inputs = [t.detach().requires_grad_(t.is_floating_point()) for t in graph]
    model.zero_grad()
    with torch.autocast(graph[0].device.type, torch.bfloat16, enabled=autocast):
        out = model(*inputs)
    out.float().sin().sum().backward()
    found = {"out": out, **gradients(model)}
    return found | {f"input {i}": t.grad for i, t in enumerate(inputs) if t.grad is not None}


def cell(check):
    """Makes a test of `check(case)`, which is skipped only if the stock layer fails it too."""

    def skip_if_it_fails(stock, fixtures):
        if any(fnmatch(check.__name__, glob) for glob in stock.row.may_fail_as_stock.split()):
            try:
                check(stock, **fixtures)
            except Exception as error:
                pytest.skip(f"the stock layer fails {check.__name__} too: {error!r:.200}")

    @functools.wraps(check)
    def test(case, **fixtures):
        name, device = case.args
        # A tracer can make stock code index out of range, which would end all work on a GPU.
        if device.type == "cuda" and check.__name__ in ("test_trace", "test_onnx"):
            skip_if_it_fails(Case(name, torch.device("cpu"), is_accelerated=False), fixtures)
        try:
            check(case(is_accelerated=True), **fixtures)
        except Exception:
            skip_if_it_fails(case(is_accelerated=False), fixtures)
            raise

    return test


@pytest.fixture
def case(name, device):
    return functools.partial(Case, name, device)


def through_a_file(save, load, value):
    file = io.BytesIO()
    save(value, file)
    file.seek(0)
    return load(file)


def any_size(graph):
    return tuple([Dim.AUTO] * tensor.dim() for tensor in graph)


@pytest.mark.slow
@cell
def test_inductor(case):
    torch.compiler.reset()
    compiled = torch.compile(case.model, fullgraph=True, dynamic=True)
    case.agrees(compiled, case.graphs[:1] * 2)  # A cached layer compiles again once it has a plan.
    with torch.compiler.set_stance("fail_on_recompile"):
        case.agrees(compiled, case.graphs[1:])


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@cell
def test_autocast(case, compiled):
    torch.compiler.reset()
    model = torch.compile(case.model, fullgraph=True, dynamic=True) if compiled else case.model

    def error(model, graph):
        exact, rounded = results(case.stock, graph), results(model, graph, autocast=True)
        assert rounded.keys() == exact.keys()
        return torch.cat([(rounded[key] - exact[key]).flatten() for key in exact]).norm()

    # One ReLU that rounding switches outweighs all other errors of a graph, in either model.
    graphs = case.graphs + [workers.to(case.device, case.stock.draw(*size)) for size in SIZES * 2]
    errors = [sum(error(each, graph) for graph in graphs) for each in (model, case.stock)]
    assert errors[0] <= 3 * errors[1]


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
@cell
def test_script(case, stored):
    case.model(*case.graphs[0])
    scripted = torch.jit.script(case.model)
    case.agrees(through_a_file(torch.jit.save, torch.jit.load, scripted) if stored else scripted)


@pytest.mark.slow
@cell
def test_trace(case):
    case.model(*case.graphs[0])
    traced = torch.jit.trace(case.model, case.graphs[0], check_trace=False)
    case.agrees(through_a_file(torch.jit.save, torch.jit.load, traced))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
@cell
def test_export(case, strict):
    graph = case.graphs[0]
    case.model(*graph)
    program = torch.export.export(case.model, graph, dynamic_shapes=any_size(graph), strict=strict)
    case.agrees(through_a_file(torch.export.save, torch.export.load, program).module())
    case.agrees(case.model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@cell
def test_onnx(case, dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph, path = case.graphs[0], str(tmp_path / "model.onnx")
    names = [f"input{i}" for i in range(len(graph))]
    axes = {name: list(range(t.dim())) for name, t in zip(names, graph, strict=True)}
    sizes = {"dynamic_shapes": any_size(graph)} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(case.model.eval(), graph, path, input_names=names, dynamo=dynamo, **sizes)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for graph in case.graphs:
        (out,) = session.run(None, {n: t.cpu().numpy() for n, t in zip(names, graph, strict=True)})
        assert_close(torch.from_numpy(out), case.stock(*graph).cpu(), atol=2e-5, rtol=1e-4)


@pytest.mark.slow
@cell
def test_pickle(case):
    case.agrees(pickle.loads(pickle.dumps(case.model)))
    case.agrees(case.model)
    load = functools.partial(torch.load, weights_only=False)
    case.agrees(through_a_file(torch.save, load, case.model))
    case.agrees(copy.deepcopy(case.model))


@cell
def test_lazy_parameters(case):
    try:
        case.build(-1)
    except (RuntimeError, AssertionError):
        pytest.skip("the stock layer cannot be lazy")

    def stored(model):
        return through_a_file(
            torch.save, functools.partial(torch.load, weights_only=False), model.state_dict()
        )

    def lazy_keys(model):
        return [key for key, value in model.named_parameters() if is_lazy(value)]

    # Before the first call, its state makes a lazy or a sized model lazy.
    lazy = case.convert(case.build(-1))
    for model in case.convert(case.build(-1)), case.model, pickle.loads(pickle.dumps(lazy)):
        model.load_state_dict(stored(lazy))
        assert lazy_keys(model) == lazy_keys(lazy) != []
    # A sized state sizes it, and the first call leaves that state alone.
    lazy.load_state_dict(stored(case.stock))
    case.agrees(lazy)
    # The first call sizes it, and its state then fits the stock layer.
    case.model.to(case.device)  # Torch stores a lazy parameter without its device.
    case.model(*case.graphs[0])
    sized = {key: value for key, value in stored(case.model).items() if not is_lazy(value)}
    assert case.stock.load_state_dict(sized, strict=False).missing_keys == lazy_keys(case.model)
    case.agrees(case.model)


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["nodes", "edges"])
@cell
def test_explainer(case, mask):
    def explain(stack):
        model, x, edge_index, kwargs = stack.explained(*case.graphs[0])
        explainer = Explainer(
            model,
            GNNExplainer(epochs=3),
            explanation_type="phenomenon",
            model_config={"mode": "regression", "task_level": "node", "return_type": "raw"},
            node_mask_type="attributes" if mask == "nodes" else None,
            edge_mask_type="object" if mask == "edges" else None,
        )
        torch.manual_seed(1)
        target = torch.ones_like(stack(*case.graphs[0]))
        found = explainer(x, edge_index, target=target, **kwargs)
        key = "node_mask" if mask == "nodes" else "edge_mask"
        return found.collect(key) if isinstance(x, dict) else found[key]

    x = case.double().graphs[0][0]
    passes_messages = any(isinstance(layer, MessagePassing) for layer in case.stock.modules())
    if not (x.is_floating_point() if mask == "nodes" else passes_messages):
        pytest.skip(f"there are no {mask} to mask")
    assert_close(explain(case.model), explain(masking_by_relation(case.stock)))
    case.agrees(case.model)


@pytest.mark.slow
@cell
def test_distributed_data_parallel(case, spawned):
    case.double()
    case.stock.zero_grad()
    for graph in case.graphs:
        (workers.loss(case.stock, graph) / 2).backward()
    expected = workers.gradients(case.stock)
    options = {"find_unused_parameters": any(grad is None for grad in expected.values())}
    jobs = [[case.model, graph, case.device, options] for graph in case.graphs]
    assert_close(spawned(workers.averaged_gradients, *jobs), [expected] * 2)


@pytest.mark.slow
@cell
def test_training(case):
    """Weight decay moves a parameter whose gradient is zero, and not one that has none."""
    before = copy.deepcopy(case.double().stock.state_dict())
    for model in case.stock, case.model:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.1)
        for step in range(30):
            optimizer.zero_grad()
            workers.loss(model, case.graphs[step // 2 % 2]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert_close(case.model.state_dict(), case.stock.state_dict())
    assert any(not value.equal(before[key]) for key, value in case.model.state_dict().items())


def test_int32_edges_where_pygs_steps_run(case):
    """On the CPU, torch gives PyG's own scatters wrong gradients for such ids."""
    case = case(is_accelerated=True)
    layers = [layer for layer in case.model.modules() if isinstance(layer, Passing)]
    if not layers:
        pytest.skip("no layer of ours reads the edges")
    for layer in layers:
        layer.register_message_forward_hook(lambda *_: None)
    for graph in case.graphs:
        narrow = [t.int() if t.dim() == 2 and not t.is_floating_point() else t for t in graph]
        expected = results(case.stock, graph)
        assert_close(results(case.model, narrow), expected, atol=2e-5, rtol=1e-4)
