"""What torch's profiler, its FLOP counter, its CUDA graphs and autocast on MPS see of the ops."""

import pytest
import torch
from calls import every_call
from oracle import offsets, random_edges, shuffled_types
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from pyg_lib import ops
from pyg_lib._runtime.autocast import autocast_all

SIZES, K, M = [5, 0, 7], 4, 6


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_profiler_names_every_op(device):
    for name, call in every_call(device, 40, 8).items():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            call()
        named = {event.name for event in profile.events() if event.name.startswith("pyg::")}
        assert named or (name, device.type) == ("index_sort", "cuda"), name
        if name in ("segment_matmul", "typed_matmul", "grouped_matmul"):
            assert f"pyg::{name}" in named


def flops(call):
    with FlopCounterMode(display=False) as counter:
        out = call()
        forward = counter.get_total_flops()
        out.sum().backward()
    return forward, counter.get_total_flops()


def test_products_count_as_many_flops_as_torch_mm(device):
    shapes = (sum(SIZES), K), (3, K, M), (3, M), (sum(SIZES), M)
    x, weight, bias, y = (torch.randn(s, device=device, requires_grad=True) for s in shapes)
    ptr, types = offsets(SIZES, device), shuffled_types(SIZES, device)
    for call in [
        lambda: ops.segment_matmul(x, ptr, weight, bias),
        lambda: ops.segment_outer(x, ptr, y),
        lambda: ops.typed_matmul(x, types, weight),
        lambda: torch.cat(ops.grouped_matmul(x.split(SIZES), weight.unbind(), bias.unbind())),
    ]:
        assert flops(call) == flops(lambda: x @ weight[0])
    plan = ops.RelationPlan(*random_edges(50, 3, (len(x), 2), device), 3, (len(x), 2))
    expected = flops(lambda: x[: plan.num_pairs] @ weight[0])
    assert flops(lambda: ops.relational_matmul(x, plan, weight)) == expected
    assert flops(lambda: ops.segment_syrk(x, ptr))[0] == flops(lambda: x.T @ x)[0]
    assert flops(lambda: ops.batched_syrk(weight))[0] == flops(lambda: weight @ weight.mT)[0]


@pytest.mark.slow
def test_compiled_cuda_graphs_leave_out_the_ops_that_wait(gpu):
    def model(pos, pseudo, sizes, is_open):
        nearest = ops.nearest(pos * 2, pos[:5])
        cells = ops.grid_cluster(pos + 1, pos.new_ones(3))
        return nearest + cells + ops.spline_basis(pseudo / 2, sizes, is_open)[0][:, 0]

    torch.compiler.reset()
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    axes = torch.tensor([3], device=gpu), torch.tensor([True], device=gpu)
    for _ in range(4):
        inputs = torch.rand(50, 3, device=gpu), torch.rand(50, 1, device=gpu), *axes
        torch.testing.assert_close(compiled(*inputs), model(*inputs))


@pytest.mark.parametrize("name", ["_find_pairs", "_count_spans", "nearest", "fps", "subgraph"])
def test_ops_that_wait_say_so(name):
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.pyg, name).default.tags
    assert torch.Tag.cudagraph_unsafe not in torch.ops.pyg._segment_matmul.default.tags


def test_autocast_on_mps():
    with FakeTensorMode():
        x = torch.empty(2, 2, device="mps")
    torch.set_autocast_enabled("mps", True)
    try:
        (cast,) = autocast_all([x])
    finally:
        torch.set_autocast_enabled("mps", False)
    assert cast.dtype == torch.get_autocast_dtype("mps")
