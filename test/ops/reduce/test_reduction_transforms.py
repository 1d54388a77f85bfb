"""The reductions under autograd, `torch.func`, the compilers and autocast."""

import math

import pytest
import torch
from torch import func
from torch.testing import assert_close

from pyg_lib import ops

INDEX, SORTED, INDPTR = [3, 0, 3, 1, 0, 3], [0, 0, 1, 3, 3, 3], [1, 3, 3, 4, 5]
CASES = {
    **{f"scatter_{how}": (INDEX, 0, None, 5) for how in ("sum", "mul", "mean", "min", "max")},
    **{f"segment_{how}_coo": (SORTED, None, 5) for how in ("sum", "mean", "max")},
    **{f"segment_{how}_csr": (INDPTR,) for how in ("sum", "mean", "min")},
    **{f"scatter_{name}": (INDEX, 0, 5) for name in ("softmax", "log_softmax")},
    **{f"scatter_{name}": (INDEX, 0, None, 5) for name in ("std", "logsumexp")},
    "softmax_csr": (INDPTR,),
    "gather_coo": (INDEX,),
    "gather_csr": ([1, 3, 3, 4, 5, 5, 8],),
}


class Case(torch.nn.Module):
    def __init__(self, name, device):
        super().__init__()
        self.name, (groups, *self.rest) = name, CASES[name]
        self.src = torch.randn(6, 4, device=device, dtype=torch.float64, requires_grad=True)
        self.groups = torch.tensor(groups, device=device)

    def forward(self, src, groups=None):
        out = getattr(ops, self.name)(src, self.groups if groups is None else groups, *self.rest)
        return out[0] if isinstance(out, tuple) else out

    def agrees(self, function):
        outs = function(self.src, self.groups), self(self.src)
        assert_close(*outs)
        assert_close(*(torch.autograd.grad(out.sin().sum(), self.src) for out in outs))


@pytest.fixture(params=CASES)
def case(request, device):
    torch.compiler.reset()
    return Case(request.param, device)


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(anywhere, name):
    case, options = Case(name, anywhere), {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(case, case.src, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(case, case.src, check_fwd_over_rev=True, **options)


def test_torch_func(case):
    batch = torch.stack([case.src, case.src.cos()])
    assert_close(func.vmap(case)(batch), torch.stack([case(src) for src in batch]))
    assert_close(func.jacfwd(case)(case.src), func.jacrev(case)(case.src))


@pytest.mark.slow
def test_compile(case):
    case.agrees(torch.compile(case.forward, fullgraph=True, dynamic=True, backend="aot_eager"))


@pytest.mark.slow
def test_export(case):
    case.agrees(torch.export.export(case, (case.src, case.groups)).module())


def test_inference_mode_autocast_and_changing_the_result(case):
    src = case.src.detach().float().requires_grad_()
    expected = case(src).add_(1)
    expected.sum().backward()
    with torch.inference_mode(), torch.autocast(src.device.type, torch.bfloat16):
        assert_close(case(src.clone()) + 1, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_script(device):
    src, index = torch.randn(6, 4, device=device), torch.tensor(SORTED, device=device)
    for function, arguments in [
        (ops.scatter, (src, index, 0, None, None, "max")),
        (ops.segment_coo, (src, index, None, None, "mean")),
        (ops.segment_csr, (src, index, None, "add")),
        (ops.softmax_csr, (src, index)),
        (ops.sampled_mul, (src, src, index)),
    ]:
        assert_close(torch.jit.script(function)(*arguments), function(*arguments))


@pytest.mark.slow
def test_one_compilation_serves_all_sizes(device):
    def pool(src, index, like):
        return ops.scatter_max(src, index, 0, dim_size=like.size(0))[0] + like

    torch.compiler.reset()
    compiled = torch.compile(pool, fullgraph=True, dynamic=True)
    for round_, (rows, size) in enumerate([(9, 5), (20, 7)]):
        src, like = (torch.randn(n, 4, device=device) for n in (rows, size))
        index = torch.randint(size, (rows,), device=device)
        with torch.compiler.set_stance("fail_on_recompile" if round_ else "default"):
            assert_close(compiled(src, index, like), pool(src, index, like))


@pytest.mark.slow
@pytest.mark.parametrize("op", [ops.scatter_mean, torch.ops.pyg.scatter_mean])
def test_a_compiled_graph_infers_the_size_and_writes_out(device, op):
    def both(src, index, out):
        op(src, index, 0, out)
        return op(src, index, 0)

    torch.compiler.reset()
    src, index = torch.randn(6, 4, device=device), torch.tensor(INDEX, device=device)
    outs = torch.ones(2, 5, 4, device=device).unbind()
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    assert_close(compiled(src, index, outs[0]), both(src, index, outs[1]))
    assert_close(*outs)


@pytest.mark.parametrize("name", [name for name in CASES if "softmax" not in name])
def test_gradients_reach_what_out_held(anywhere, name):
    case = Case(name, anywhere)
    dim = case.rest[:1] if name.startswith("scatter") else []

    def twice(first, second, old):
        out = old.clone()
        for src in first, second:
            getattr(ops, name)(src, case.groups, *dim, out=out)
        return out

    leaves = [
        torch.rand_like(like).requires_grad_() for like in (case.src, case.src, case(case.src))
    ]
    assert torch.autograd.gradcheck(twice, leaves, fast_mode=True, nondet_tol=1e-12)


def test_two_sums_into_one_out(anywhere):
    first, second = (torch.ones(2, device=anywhere, requires_grad=True) for _ in "ab")
    out, index = first.new_zeros(3), torch.tensor([2, 0], device=anywhere)
    for src in first, second:
        ops.scatter_sum(src, index, out=out)
    out.backward(out.new_tensor([5, 6, 7]))
    assert first.grad.tolist() == second.grad.tolist() == [7, 5]


@pytest.mark.parametrize("factors", [[0, 2, 3], [0, 0, 3], [0, 0, 0], [0], [2, 0, 5, 0]])
def test_factors_of_zero_have_the_derivatives_of_a_polynomial(anywhere, factors):
    src = torch.tensor([7.0, *factors, 4], dtype=torch.float64, device=anywhere)
    index = torch.tensor([1, *[0] * len(factors), 1], device=anywhere)

    def derivatives(product):
        x, results = src.clone().requires_grad_(), []
        out = product(x) + 0 * x.exp().sum()  # So that no derivative is a constant.
        for order in range(4):
            (grad,) = torch.autograd.grad(out, x, create_graph=True)
            results.append(grad)
            out = grad @ (src + order + 1)
        return results, func.jacfwd(func.jacfwd(product))(src)

    ours = derivatives(lambda x: ops.scatter_mul(x, index).sum())
    assert_close(ours, derivatives(lambda x: math.prod(x[1:-1].unbind()) + x[0] * x[-1]))


def test_sampled_gradients_add_up_over_repeated_indices(device):
    left, right = torch.rand(2, 4, 3, device=device, dtype=torch.float64).add(1).requires_grad_()
    index = torch.tensor(INDEX, device=device)
    for op in ops.sampled_mul, ops.sampled_div:
        assert torch.autograd.gradcheck(op, (left, right, index, index.flip(0)), nondet_tol=1e-12)


@pytest.mark.slow
def test_opcheck(device):
    src = torch.randn(1, 6, 4, device=device, requires_grad=True)
    index, indptr = torch.tensor(INDEX, device=device), torch.tensor([INDPTR], device=device)
    pyg = torch.ops.pyg
    for groups in index.view(1, 6, 1), indptr:
        for op in (
            pyg._group_total,
            pyg._group_softmax,
            pyg._group_product,
            pyg._group_extreme,
            pyg._group_spread,
        ):
            x = {pyg._group_extreme: src.detach(), pyg._group_spread: src[:, :4].detach()}.get(
                op, src
            )
            torch.library.opcheck(op.default, (x, groups, 6, 4, op is pyg._group_total, "", ""))


def test_the_csr_ops_replay_in_a_cuda_graph(cuda):
    src = torch.randn(5000, 64, device=cuda, requires_grad=True)
    indptr = torch.tensor([0, 10, 4000, 5000], device=cuda)

    def step():
        out = ops.segment_max_csr(src, indptr)[0] + ops.segment_mean_csr(
            ops.softmax_csr(src, indptr), indptr
        )
        return out.detach(), *torch.autograd.grad(out.square().sum(), src)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    indptr[1] = 3000
    graph.replay()
    assert all(map(torch.equal, results, step()))
