"""The thin path of the products: one autograd node, and one native call in each direction."""

import logging
from contextlib import nullcontext

import pytest
import torch
from oracle import offsets, random_edges, shuffled_types

import pyg_lib
from pyg_lib import ops
from pyg_lib._kernels import trace

SIZES, K, M = [5, 0, 7], 4, 6
NAMES = "segment_matmul", "typed_matmul", "relational_matmul", "grouped_matmul"


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def product(name, device):
    """The op as a function of rows and weights."""
    rows, ptr, types = sum(SIZES), offsets(SIZES, device), shuffled_types(SIZES, device)
    plan = ops.RelationPlan(*random_edges(30, 3, (rows, rows), device), 3, (rows, rows))
    return {
        "segment_matmul": lambda x, weight: ops.segment_matmul(x, ptr, weight),
        "typed_matmul": lambda x, weight: ops.typed_matmul(x, types, weight),
        "relational_matmul": lambda x, weight: ops.relational_matmul(x, plan, weight),
        "grouped_matmul": lambda x, weight: ops.grouped_matmul([x], [weight])[0],
    }[name]


@pytest.fixture
def leaves(name, device):
    shapes = (sum(SIZES), K), (K, M) if name == "grouped_matmul" else (len(SIZES), K, M)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def step(product, leaves):
    """The result and the gradients, and the native functions and CUDA kernels that ran."""
    with torch.autograd.set_multithreading_enabled(False), trace.recording() as ran:
        out = product(*leaves)
        results = out, *torch.autograd.grad(out, leaves, torch.ones_like(out))
    return results, ran


@pytest.mark.parametrize("setting", ["plain", "debug", "default device", "profiler"])
def test_one_node_and_one_call_each_way(name, product, leaves, device, setting):
    expected, usual = step(product, leaves)
    with {
        "plain": nullcontext,
        "debug": lambda: pyg_lib.config.override(debug=True),
        "default device": lambda: device,
        "profiler": torch.autograd.profiler.profile,
    }[setting]():
        results, ran = step(product, leaves)
    inputs = [node.variable for node, _ in results[0].grad_fn.next_functions if node]
    assert list(map(id, inputs)) == list(map(id, leaves))
    functions = [each for each in ran if "::" not in each]
    assert [function.endswith("_backward") for function in functions] == [False, True]
    assert functions[0] == name
    assert ran == usual
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_debug_says_what_ran(name, product, leaves, device, caplog):
    with caplog.at_level(logging.DEBUG, logger="pyg_lib"):
        product(*leaves)
        assert not caplog.messages
        with pyg_lib.config.override(debug=True):
            product(*leaves).sum().backward()
    forward, backward = caplog.messages
    assert forward.startswith(f"{name} ran {name}")
    assert backward.startswith(f"{name}_backward ran ")
    assert ("segment_outer_kernel<" in backward) == (device.type == "cuda")


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: torch._neg_view(-x),
        lambda x: torch._efficientzerotensor(len(x) + 9, K, device=x.device)[9:],
    ],
    ids=["negated", "zeros"],
)
def test_a_tensor_whose_memory_is_not_its_value(product, leaves, disguise):
    x, weight = disguise(leaves[0].detach()), leaves[1].detach()
    plain = torch.tensor(x.resolve_neg().clone().tolist(), device=x.device)
    torch.testing.assert_close(product(x, weight), product(plain, weight))


def test_a_workspace_that_does_not_fit_raises_the_error_of_torch(gpu):
    """The pairs' products take 8 GiB, and all that Python allocates a few MiB."""
    nodes, relations = 64, 2048
    pair = torch.arange(nodes * relations, device=gpu)
    edges = (pair % nodes).expand(2, -1), pair // nodes
    plan = ops.RelationPlan(*edges, relations, (nodes, nodes))
    x, weight = torch.ones(nodes, 1, device=gpu), torch.ones(1, 1, 1 << 14, device=gpu)
    torch.cuda.empty_cache()
    share = (torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            ops.relational_matmul(x, plan, weight.expand(relations, -1, -1))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def saving_floats_as(change):
    return torch.autograd.graph.saved_tensors_hooks(
        lambda t: change(t) if t.is_floating_point() else t.repeat_interleave(2)[::2], lambda t: t
    )


def test_a_hook_may_save_equal_tensors_in_another_form(product, leaves):
    expected, _ = step(product, leaves)
    with saving_floats_as(lambda t: torch._neg_view(-t)):
        torch.testing.assert_close(step(product, leaves)[0], expected)


def test_a_saved_tensor_of_another_dtype_is_refused(name, product, leaves):
    with saving_floats_as(torch.Tensor.bfloat16):
        out = product(leaves[0].detach(), leaves[1])
    with pytest.raises(RuntimeError, match=name):
        out.sum().backward()


def test_no_gradient_is_written_into_a_narrower_dtype(device):
    xs = [torch.ones(8, 30, device=device)] * 2
    weights = [torch.ones(30, 40, device=device, requires_grad=True) for _ in xs]
    outs = ops.grouped_matmul(xs, weights)
    weights[1].data = weights[1].data.half()
    with pytest.raises(RuntimeError, match="grouped_matmul"):
        sum(outs).sum().backward()


def test_lists_may_be_stacks_or_generators(device):
    x, weight, bias = (torch.randn(s, device=device) for s in [(2, 5, K), (2, K, M), (2, M)])
    outs = ops.grouped_matmul(iter(x), weight, bias)
    torch.testing.assert_close(torch.stack(outs), x @ weight + bias[:, None])
