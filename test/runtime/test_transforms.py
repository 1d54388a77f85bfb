"""Every op under each of torch's transforms, against the same transform of a plain loop."""

import io
from functools import partial

import pytest
import torch
from oracle import (
    loop_attention,
    loop_matmul,
    loop_outer,
    loop_relational,
    loop_scores,
    loop_typed,
    offsets,
)
from torch import Tensor, func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_lib.ops import (
    RelationPlan,
    batched_syrk,
    graph_attention,
    grouped_matmul,
    link_scores,
    relational_matmul,
    segment_matmul,
    segment_outer,
    segment_syrk,
    typed_matmul,
)

SIZES = [3, 0, 4]


def matmul(ptr: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return segment_matmul(x, ptr, weight, bias)


def registered_matmul(ptr: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.pyg.segment_matmul(x, ptr, weight)


def outer(ptr: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return segment_outer(a, ptr, b)


def syrk(ptr: Tensor, x: Tensor) -> Tensor:
    return segment_syrk(x, ptr)


def batched(_: Tensor, a: Tensor, c: Tensor) -> Tensor:
    return batched_syrk(a, c, 0.5, -2.0, 1.0) + batched_syrk(a, shift=-1.0)


def grouped(_: Tensor, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cat(grouped_matmul([x, y], [weight.t(), weight.t()[:2]], [bias, bias * 2]))


def registered_grouped(_: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return torch.cat(torch.ops.pyg.grouped_matmul([x, x[:2]], [weight, weight]))


def typed(types: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return typed_matmul(x, types, weight, bias)


def relational(edges: Tensor, x: Tensor, weight: Tensor, edge_weight: Tensor) -> Tensor:
    plan = RelationPlan(edges[:2], edges[2], 3, size=(x.size(0), 4))
    return relational_matmul(x, plan, weight, edge_weight, "mean")


def blocks(edges: Tensor, x: Tensor, weight: Tensor, edge_weight: Tensor) -> Tensor:
    plan = RelationPlan(edges[:2], edges[2], 3, size=(x.size(0), 4))
    return relational_matmul(x, plan, weight, edge_weight)


def diagonals(edges: Tensor, x: Tensor, weight: Tensor, edge_weight: Tensor) -> Tensor:
    return relational(edges, x, weight[:, :, None, None], edge_weight)


def loop_blocks(x, weight, edge_weight, reduce="sum"):
    dense = torch.einsum("rbkm,bc->rbkcm", weight, torch.eye(weight.size(1)).to(weight))
    dense = dense.flatten(3).flatten(1, 2)
    return loop_relational(x, EDGES[:2].to(x.device), TYPES, 4, dense, edge_weight, reduce)


def pairs(edges: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    return link_scores(src, dst, edges[:2])


def triples(edges: Tensor, x: Tensor, relation: Tensor) -> Tensor:
    return link_scores(x, x, edges[:2], relation, edges[2])


def dot_attention(edges, q, k, v, e, attend=graph_attention):
    out = attend(q, k, v, edges[:2], edge_key=e, edge_value=e, return_weights=True)
    return torch.cat([out[0].flatten(1)[:, :2], out[1]])


def gatv2_attention(edges, q, k, att, attend=graph_attention):
    return attend(q, k, k, edges[:2], "gatv2", att=att, edge_type=edges[2], return_weights=True)[0]


def additive_attention(edges, q, k, v, e, attend=graph_attention):
    options = {"edge_key": e, "edge_score": e, "edge_weight": e, "return_weights": True}
    return attend(q, k, v, edges[:2], "additive", **options)[0]


ATTENTIONS = {
    dot_attention: [(4, 2, 3), (5, 2, 3), (5, 2, 3), (7, 2, 3)],
    gatv2_attention: [(4, 2, 3), (5, 2, 3), (2, 3)],
    additive_attention: [(4, 2), (5, 2), (5, 2, 3), (7, 2)],
}

PTR = offsets(SIZES)
TYPES = torch.tensor([2, 0, 2, 2, 0, 2, 0])
EDGES = torch.tensor([[0, 4, 4, 1, 2, 0, 1], [3, 1, 3, 3, 0, 3, 1], TYPES.tolist()])
ON_EDGES = relational, blocks, diagonals, pairs, triples, *ATTENTIONS
STRUCTURES = {typed: TYPES} | dict.fromkeys(ON_EDGES, EDGES)  # Else `PTR`.


CASES = {
    matmul: ([(7, 3), (3, 3, 2), (3, 2)], lambda x, w, b: loop_matmul(x, PTR, w, b)),
    registered_matmul: ([(7, 3), (3, 3, 2)], lambda x, w: loop_matmul(x, PTR, w)),
    outer: ([(7, 3), (7, 2)], lambda a, b: loop_outer(a, PTR, b)),
    syrk: ([(7, 3)], lambda x: loop_outer(x, PTR, x)),
    batched: ([(2, 3, 4), (2, 3, 3)], lambda a, c: 1.5 * a @ a.mT - 2 * (c.triu() + c.triu(1).mT)),
    grouped: (
        [(7, 3), (4, 2), (5, 3), (5,)],
        lambda x, y, w, b: torch.cat([x @ w.T + b, y @ w.T[:2] + b * 2]),
    ),
    registered_grouped: ([(7, 3), (3, 2)], lambda x, w: torch.cat([x @ w, x[:2] @ w])),
    typed: ([(7, 3), (3, 3, 2), (3, 2)], lambda x, w, b: loop_typed(x, TYPES, w, b)),
    relational: (
        [(5, 3), (3, 3, 2), (7,)],
        lambda x, w, e: loop_relational(x, EDGES[:2].to(x.device), TYPES, 4, w, e, "mean"),
    ),
    blocks: ([(5, 4), (3, 2, 2, 3), (7,)], loop_blocks),
    diagonals: (
        [(5, 3), (3, 3), (7,)],
        lambda x, w, e: loop_blocks(x, w[..., None, None], e, "mean"),
    ),
    pairs: ([(5, 3), (4, 3)], lambda src, dst: loop_scores(src, dst, EDGES[:2])),
    triples: ([(5, 3), (3, 3)], lambda x, r: loop_scores(x, x, EDGES[:2], r, TYPES)),
    **{
        function: (shapes, partial(function, EDGES, attend=loop_attention))
        for function, shapes in ATTENTIONS.items()
    },
}


class Case:
    def __init__(self, function, device):
        # A copy, since torch 2.10 marks what a compiled graph saves as dynamic for good.
        self.function, self.ptr = function, STRUCTURES.get(function, PTR).to(device, copy=True)
        shapes, self.loop = CASES[function]
        self.inputs = tuple(
            torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)
            for shape in shapes
        )

    def __call__(self, *inputs):
        return self.function(self.ptr, *inputs)

    def agrees(self, transform):
        assert_close(transform(self)(*self.inputs), transform(self.loop)(*self.inputs))

    def agrees_with_gradients(self, function):
        out, expected = function(self.ptr, *self.inputs), self.loop(*self.inputs)
        assert_close(out, expected)
        grads = [torch.autograd.grad(y.square().sum(), self.inputs) for y in (out, expected)]
        assert_close(*grads)


@pytest.fixture(params=CASES, ids=lambda function: function.__name__)
def case(request, device):
    torch.compiler.reset()
    return Case(request.param, device)


def test_first_and_second_derivatives(case):
    assert torch.autograd.gradcheck(
        case, case.inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(
        case, case.inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


def test_each_gradient_alone(case):
    for i in range(len(case.inputs)):
        inputs = [tensor.detach().requires_grad_(j == i) for j, tensor in enumerate(case.inputs)]
        assert torch.autograd.gradcheck(case, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(case, inputs, fast_mode=True)


def test_vmap_over_each_argument_and_over_all(case):
    count = len(case.inputs)
    for dims in [*(tuple(1 if j == i else None for j in range(count)) for i in range(count)), 1]:
        batched = [
            tensor if dims != 1 and dims[j] is None else torch.stack([tensor, tensor.sin()], 1)
            for j, tensor in enumerate(case.inputs)
        ]
        assert_close(func.vmap(case, dims)(*batched), func.vmap(case.loop, dims)(*batched))


def test_vmap_over_ptr(device):
    x, weight = torch.randn(7, 3, device=device), torch.randn(3, 3, 2, device=device)
    ptrs = torch.stack([offsets(SIZES, device), offsets([1, 5, 1], device)])
    out = func.vmap(lambda ptr: segment_matmul(x, ptr, weight))(ptrs)
    assert_close(out, torch.stack([loop_matmul(x, ptr, weight) for ptr in ptrs]))


def test_jvp_of_jvp(case):
    def jvp(function):
        return lambda *inputs: func.jvp(function, inputs, tuple(t.cos() for t in inputs))[1]

    case.agrees(jvp)
    case.agrees(lambda function: jvp(jvp(function)))


@pytest.mark.slow
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
def test_hessians(case, inner, outer):
    every = tuple(range(len(case.inputs)))
    case.agrees(lambda f: outer(inner(lambda *xs: f(*xs).sin().sum(), every), every))


@pytest.mark.slow
def test_compile_with_dynamic_shapes(case):
    compiled = torch.compile(case.function, fullgraph=True, dynamic=True, backend="aot_eager")
    case.agrees_with_gradients(compiled)


@pytest.mark.slow
def test_one_compilation_serves_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: matmul(*args).relu(), fullgraph=True, dynamic=True)
    for round_, (sizes, k, m) in enumerate([([3, 0, 4], 5, 6), ([9, 1, 0, 0, 20], 8, 12)]):
        ptr = offsets(sizes, device)
        shapes = (sum(sizes), k), (len(sizes), k, m), (len(sizes), m)
        inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        with torch.compiler.set_stance("fail_on_recompile" if round_ else "default"):
            out = compiled(ptr, *inputs)
        expected = loop_matmul(inputs[0], ptr, *inputs[1:]).relu()
        assert_close(out, expected)
        assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in (out, expected)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "k", "m"), [([0, 0], 4, 5), ([2, 3], 0, 5), ([2, 3], 4, 0), ([], 4, 5)]
)
def test_compile_with_sizes_of_zero(device, sizes, k, m):
    torch.compiler.reset()
    ptr = offsets(sizes, device)
    x = torch.randn(sum(sizes), k, device=device, requires_grad=True)
    weight = torch.randn(len(sizes), k, m, device=device, requires_grad=True)
    out = torch.compile(segment_matmul, fullgraph=True, backend="aot_eager")(x, ptr, weight)
    assert torch.equal(out, x.new_zeros(sum(sizes), m))
    out.sum().backward()
    assert torch.equal(weight.grad, torch.zeros_like(weight))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
def test_compiled_autograd(case):
    loss = case(*case.inputs).square().sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    expected = torch.autograd.grad(case.loop(*case.inputs).square().sum(), case.inputs)
    assert_close(tuple(tensor.grad for tensor in case.inputs), expected)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(case, use_reentrant):
    checkpoint(case, *case.inputs, use_reentrant=use_reentrant).square().sum().backward()
    expected = torch.autograd.grad(case.loop(*case.inputs).square().sum(), case.inputs)
    assert_close(tuple(tensor.grad for tensor in case.inputs), expected)


@pytest.mark.slow
def test_export_save_and_load(case):
    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return case.function(*arguments)

    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (case.ptr, *case.inputs)), file)
    file.seek(0)
    case.agrees_with_gradients(torch.export.load(file).module())


def test_export_with_any_number_of_rows(device):
    class Model(torch.nn.Module):
        def forward(self, x, ptr, weight):
            return segment_outer(x, ptr, segment_matmul(x, ptr, weight))

    x, weight = torch.randn(20, 3, device=device), torch.randn(3, 3, 2, device=device)
    example, rows = (x[:7].clone(), offsets(SIZES, device), weight), {0: torch.export.Dim("rows")}
    program = torch.export.export(Model(), example, dynamic_shapes=(rows, None, None))
    ptr = offsets([5, 15, 0], device)
    assert_close(program.module()(x, ptr, weight), loop_outer(x, ptr, loop_matmul(x, ptr, weight)))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_script_and_trace(case):
    if case.function not in ATTENTIONS:  # TorchScript takes no keyword-only defaults.
        case.agrees_with_gradients(torch.jit.script(case.function))
    case.agrees_with_gradients(torch.jit.trace(case.function, (case.ptr, *case.inputs)))


def test_make_fx_sees_the_op(case):
    graph = make_fx(lambda *arguments: case.function(*arguments))(case.ptr, *case.inputs)
    assert any("pyg" in str(node.target) for node in graph.graph.nodes)
    case.agrees_with_gradients(graph)


def test_inference_mode(case):
    with torch.inference_mode():
        assert_close(case(*(tensor.clone() for tensor in case.inputs)), case.loop(*case.inputs))
        assert not case(*case.inputs).requires_grad


def test_lazily_negated_views(case):
    negated = [torch._neg_view(tensor) for tensor in case.inputs]
    assert_close(case(*negated), case.loop(*(-tensor for tensor in case.inputs)))


def test_meta_tensors(case):
    inputs = [tensor.to("meta") for tensor in case.inputs]
    if case.function in (relational, blocks, diagonals):  # Only values tell how large a plan is.
        plan = RelationPlan(EDGES[:2], TYPES, 3, size=(5, 4)).to("meta")
        weight = inputs[1][..., None, None] if case.function is diagonals else inputs[1]
        out = relational_matmul(inputs[0], plan, weight, inputs[2])
    else:
        out = case.function(case.ptr.to("meta"), *inputs)
    assert out.is_meta
    assert out.shape == case.loop(*case.inputs).shape


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "function", [f for f in CASES if f not in ATTENTIONS], ids=lambda function: function.__name__
)
def test_autocast(anywhere, function, compiled):
    torch.compiler.reset()
    case = Case(function, anywhere)
    # Small integers are exact in bfloat16.
    first, *rest = (tensor.detach().round() for tensor in case.inputs)
    leaves = [t.requires_grad_() for t in (first.bfloat16(), *(t.float() for t in rest))]
    run = torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function
    with torch.autocast(anywhere.type, torch.bfloat16):
        out, expected = run(case.ptr, *leaves), case.loop(*leaves).bfloat16()
        assert case(*case.inputs).dtype == torch.float64
    assert_close(out, expected, rtol=0, atol=0)
    grads = [torch.autograd.grad(y.sum(), leaves) for y in (out, expected)]
    assert_close(*grads, rtol=0, atol=0)


@pytest.mark.slow
def test_opcheck(device):
    def randn(*shape):
        return torch.randn(shape, device=device, requires_grad=True)

    ptr, pyg = offsets(SIZES, device), torch.ops.pyg
    types, edge_index = TYPES.to(device), EDGES[:2].to(device)
    by_type, plan = pyg._sort_types("", types, 3), pyg._find_pairs(edge_index, types, 3, 5, 4)
    edges = pyg._sort_edges("", edge_index, 5, 4)
    for op, arguments in [
        (pyg._dot_heads, (randn(5, 2, 3), randn(4, 2, 3), *edges)),
        (pyg._sum_heads, (randn(7, 2), randn(5, 2, 3), *edges)),
        (pyg._dot_rows, (randn(5, 3), randn(4, 2, 3), *edges)),
        (pyg._sum_rows, (randn(7, 2), randn(5, 3), *edges)),
        (pyg._leaky_scores, (randn(5, 2, 3), randn(4, 2, 3), randn(2, 3), *edges, 0.2)),
        (pyg.segment_matmul, (randn(7, 3), ptr, randn(3, 3, 2))),
        (pyg._segment_matmul, (randn(7, 3), ptr, randn(3, 3, 2), randn(3, 2))),
        (pyg.segment_outer, (randn(7, 3), ptr, randn(7, 2))),
        (pyg._segment_outer_and_sums, (randn(7, 3), ptr, randn(7, 2))),
        (pyg.grouped_matmul, ([randn(7, 3), randn(2, 4)], [randn(3, 2), randn(4, 5)])),
        (pyg._grouped_matmul, ([randn(7, 3)], [randn(3, 2)], [randn(2)])),
        (pyg._grouped_outer, ([randn(7, 3)], [randn(7, 2)], True, True)),
        (pyg._sort_types, ("typed_matmul", types, 3)),
        (pyg.typed_matmul, (randn(7, 3), types, randn(3, 3, 2), randn(3, 2))),
        (pyg._typed_outer_and_sums, (randn(7, 3), by_type[0], randn(7, 2), by_type[1])),
        (pyg.link_scores, (randn(5, 3), randn(4, 3), edge_index, randn(3, 3), types)),
        (pyg._link_ids, (edge_index, None, 5, 4, 1)),
        (pyg._triple_dots, (randn(5, 3), randn(4, 3), None, *edges[2:4], None)),
        (pyg._triple_sums, (randn(7), randn(5, 3), randn(4, 3), *edges[2:4], types.int(), 3)),
        (pyg._find_pairs, (edge_index, types, 3, 5, 4)),
        (pyg._relational_matmul, (randn(5, 3), plan, randn(3, 3, 2), randn(7), "mean")),
        (pyg._sum_into_pairs, (None, randn(5, 3), *plan[1:7], False)),
        (pyg._dot_along_edges, (randn(5, 3), randn(len(plan[8]), 3), *plan[1:7], True)),
        (pyg._block_matmul, (randn(3, 2, 3, 2), randn(len(plan[8]), 2, 3), *plan[7::3])),
        (pyg._matmul_into_pairs, (randn(3, 3, 2), randn(4, 2), *plan[7:])),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_backward_keeps_only_what_it_needs(device):
    x = torch.randn(7, 3, device=device, requires_grad=True)
    weight, rows = torch.randn(3, 3, 2, device=device), x.clone()
    out = segment_matmul(rows, PTR, weight)
    rows.zero_()
    out += 1
    out.sum().backward()
    assert_close(x.grad, weight.sum(2).repeat_interleave(PTR.diff().to(device), dim=0))
