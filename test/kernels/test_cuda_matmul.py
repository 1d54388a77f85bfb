"""What only a GPU has: streams, graphs, device assertions and TF32."""

import gc
import subprocess
import sys

import kernel_family
import pytest
import torch
from oracle import Precision, doubles, loop_matmul, offsets, raises

import pyg_lib
from pyg_lib.ops import grouped_matmul, segment_matmul

SIZES = [30_000, 0, 7, 9_000]


def make(precision, device, k=128, m=256):
    shapes = (sum(SIZES), k), (len(SIZES), k, m), (len(SIZES), m)
    return [precision.randn(*shape, device=device).requires_grad_() for shape in shapes]


def step(function, ptr, x, weight, bias):
    out = function(x, ptr, weight, bias)
    # Exact in every dtype. With all ones, a row of the weight's gradient could cancel as a whole.
    grad = torch.arange(out.numel(), device=out.device).square() % 65_521 % 15 - 7
    return out.detach(), *torch.autograd.grad(out, (x, weight, bias), grad.view_as(out).to(out))


def as_grouped(x, _, weight, bias):
    return torch.cat(grouped_matmul(x.split(SIZES), weight.unbind(), bias.unbind()))


def check(precision, results, ptr, leaves):
    for actual, expected in zip(results, step(loop_matmul, ptr, *doubles(*leaves)), strict=True):
        precision.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("function", [segment_matmul, as_grouped])
def test_no_synchronisation(cuda, precision, function):
    leaves, ptr = make(precision, cuda), offsets(SIZES, cuda)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = step(function, ptr, *leaves)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    check(precision, results, ptr, leaves)


@pytest.mark.parametrize(
    ("function", "sizes"), [(segment_matmul, [1, 20_000, 19_006, 0]), (as_grouped, SIZES)]
)
def test_a_graph_replays_with_new_values(cuda, precision, function, sizes):
    leaves, ptr = make(precision, cuda, 512, 512), offsets(SIZES, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(function, ptr, *leaves)
    ptr.copy_(offsets(sizes))
    leaves[0].detach().normal_()
    graph.replay()
    check(precision, results, ptr, leaves)


def test_a_side_stream(cuda):
    precision = Precision("float32")
    leaves, ptr = make(precision, cuda), offsets(SIZES, cuda)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # A kernel on another stream would overtake the next line.
        leaves[0].detach().normal_()
        results = step(segment_matmul, ptr, *leaves)
    torch.cuda.synchronize()
    check(precision, results, ptr, leaves)


def test_another_device_than_the_current_one(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    precision = Precision("float32")
    for device in "cuda:1", "cuda:0":
        leaves, ptr = make(precision, device), offsets(SIZES, device)
        check(precision, step(segment_matmul, ptr, *leaves), ptr, leaves)
        assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("function", [segment_matmul, as_grouped])
def test_every_run_gives_the_same_bits(cuda, precision, function):
    leaves, ptr = make(precision, cuda), offsets(SIZES, cuda)
    first = step(function, ptr, *leaves)
    for _ in range(5):
        assert all(map(torch.equal, first, step(function, ptr, *leaves)))


@pytest.mark.parametrize(("k", "m"), [(32, 32), (128, 256), (1024, 1024)])
def test_extra_memory_is_bounded(cuda, precision, k, m):
    x, weight, bias = leaves = make(precision, cuda, k, m)
    ptr = offsets(SIZES, cuda)
    out = segment_matmul(x, ptr, weight, bias)
    gc.collect()  # What is freed later would count as extra.
    torch.cuda.reset_peak_memory_stats()
    grads = torch.autograd.grad(out.sum(), leaves)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert extra <= (64 << 20) + grads[1].nbytes


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_switch_picks_the_family_of_kernels(cuda):
    leaves, ptr = make(Precision("bfloat16"), cuda, 512, 512), offsets(SIZES, cuda)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(segment_matmul, ptr, *leaves)
        grouped_matmul([leaves[0][:99]], [leaves[1][0]])
        torch.cuda.synchronize()
    names = [event.key for event in profile.key_averages()]
    pipeline = {"sm80": "CopyPipeline", "sm90": "TmaPipeline"}[pyg_lib.config.backend]
    for kernel in "segment_matmul_kernel", "segment_outer_kernel":
        assert {pipeline in name for name in names if kernel in name} == {True}
    assert any("cutlass_grouped_gemm_kernel" in name for name in names)


def run(code):
    prelude = f"import torch, pyg_lib\npyg_lib.config.backend = {pyg_lib.config.backend!r}\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("op", "second", "ptr", "culprit"),
    [
        ("segment_matmul", "(2, 256, 256)", [0, 3, 6], "ptr[2] is 6"),
        ("segment_matmul", "(0, 256, 256)", [0], "ptr[0] is 0"),
        ("segment_outer", "(80_000, 256)", [0, -(2**40), 80_000], f"ptr[1] is {-(2**40)}"),
    ],
)
def test_a_bad_ptr_trips_a_device_assertion(cuda, op, second, ptr, culprit):
    result = run(
        "ones = lambda shape: torch.ones(shape, device='cuda', dtype=torch.bfloat16)\n"
        f"pyg_lib.ops.{op}(ones((80_000, 256)), torch.tensor({ptr}).cuda(), ones({second}))\n"
        "torch.cuda.synchronize()"
    )
    message = (
        f"{op}: 'ptr' must be non-decreasing from 0 to the number of rows (80000), but {culprit}"
    )
    assert message in result.stdout
    assert "device-side assert" in result.stderr


def test_tf32_follows_the_old_and_the_new_switches(cuda):
    # In a process of its own, since torch objects to mixing the two.
    result = run("""
x = torch.full((8, 8), 1 + 2**-14, device="cuda")
eye, ptr = torch.eye(8, device="cuda"), torch.tensor([0, 8])
for switch in [
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('highest')",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cuda.matmul.allow_tf32 = False",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'none'",
    "torch.backends.fp32_precision = 'tf32'",
]:
    exec(switch)
    outs = pyg_lib.ops.segment_matmul(x, ptr, eye[None]), *pyg_lib.ops.grouped_matmul([x], [eye])
    print(*(int(not torch.equal(out, x)) for out in outs), sep="")
""")
    assert result.stdout.split() == ["00", "11"] * 4, result.stderr


@pytest.mark.parametrize(("rows", "is_sm90"), [(100, False), (40_000, True)])
def test_by_default_only_large_products_take_the_sm90_kernels(gpu, rows, is_sm90):
    x, weight = torch.ones(rows, 512, device=gpu), torch.ones(1, 512, 512, device=gpu)
    is_sm90 &= pyg_lib.backend(gpu).name == "sm90"
    with kernel_family.ran(sm80=not is_sm90, sm90=is_sm90):
        assert segment_matmul(x, offsets([rows]), weight).eq(512).all()


@pytest.mark.parametrize("op", [segment_matmul, pyg_lib.ops.typed_matmul])
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_refuses_an_index_on_the_host(gpu, op):
    x, weight = torch.ones(2, 4, device=gpu), torch.ones(3, 4, 4, device=gpu)
    index = torch.tensor([0, 1, 1, 2] if op is segment_matmul else [0, 2])
    with torch.cuda.graph(torch.cuda.CUDAGraph()), raises("a CUDA graph cannot capture the copy"):
        op(x, index, weight)


CONTEXTS = """
import ctypes, threading
driver = ctypes.CDLL("libcuda.so.1")

def context():
    handle = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(handle))
    return handle.value

x, ptr = torch.ones(4096, 256, device="cuda"), torch.tensor([0, 4096], device="cuda")
weight, primary = torch.ones(1, 256, 256, device="cuda"), context()
product = lambda: pyg_lib.ops.segment_matmul(x, ptr, weight)
product(), torch.cuda.synchronize()

green = torch.cuda.GreenContext.create(num_sms=16, device_id=0)
green.set_context()
before, out = context(), product()
assert context() == before != primary and out.eq(256).all()
green.pop_context()

outs = []
thread = threading.Thread(target=lambda: outs.append(product()))
thread.start(), thread.join()
assert outs[0].eq(256).all()
"""


def test_a_green_context_stays_and_a_thread_needs_none(cuda):
    result = run(CONTEXTS)
    assert result.returncode == 0, result.stderr


def test_a_child_that_is_forked_after_a_cpu_op_can_use_the_gpu(gpu):
    result = run("""
import os
pyg_lib.ops.index_sort(torch.arange(3))
if os.fork() == 0:
    os._exit(int(pyg_lib.ops.scatter_sum(torch.ones(2).cuda(), torch.zeros(2).long().cuda())) - 2)
assert os.wait()[1] == 0
""")
    assert result.returncode == 0, result.stderr
