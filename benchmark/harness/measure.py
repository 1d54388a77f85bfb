"""Timing, memory and the machine's ceilings."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Call = Callable[[], object]

DTYPES = {"bf16": torch.bfloat16, "tf32": torch.float32, "fp32": torch.float32}
BATCH_SECONDS = 0.02


@contextmanager
def using(precision: str) -> Iterator[torch.dtype]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        yield DTYPES[precision]
    finally:
        torch.set_float32_matmul_precision(before)


def microseconds(call: Call, device: torch.device) -> float:
    """Wall time of one call, host included: the median of five batches of back-to-back calls."""
    calls = _warm_up(call, device)
    return statistics.median(_batch(call, calls, device) for _ in range(5)) * 1e6


def rough_microseconds(call: Call, device: torch.device) -> float:
    """As `microseconds`, but a call of over 0.2 s is timed just once, after one to warm up."""
    call()
    seconds = _batch(call, 1, device)
    return seconds * 1e6 if seconds > 0.2 else microseconds(call, device)


def ratio(call: Call, base: Call, device: torch.device) -> float:
    """The time of `call` over that of `base`. They take turns, since a hot GPU slows down."""
    calls = max(_warm_up(call, device) // 2, 1)
    return statistics.median(
        _batch(call, calls, device) / _batch(base, calls, device) for _ in range(9)
    )


def replay_microseconds(call: Call, device: torch.device) -> float:
    """The time of a call without the host: replayed from a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return microseconds(graph.replay, device)


def autograd_microseconds(device: torch.device) -> float:
    """Forward+backward of a Python op that does nothing: on a GPU, mostly waking torch's thread."""

    class Nothing(torch.autograd.Function):
        @staticmethod
        def forward(ctx: object, x: torch.Tensor) -> torch.Tensor:
            return torch.empty_like(x)

        @staticmethod
        def backward(ctx: object, *grads: torch.Tensor) -> torch.Tensor:
            return grads[0]

    x, grad = torch.ones(1, device=device, requires_grad=True), torch.ones(1, device=device)
    return microseconds(lambda: torch.autograd.grad(Nothing.apply(x), x, grad), device)


def extra_mebibytes(call: Call, device: torch.device) -> float:
    """The most GPU memory that a call takes beyond its results."""
    torch.cuda.reset_peak_memory_stats(device)
    _results = call()
    return (torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)) / 2**20


def peak_mebibytes(call: Call, device: torch.device) -> float:
    """The most GPU memory that a call takes, its results included."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    call()
    return (torch.cuda.max_memory_allocated(device) - before) / 2**20


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def copy_bandwidth(device: torch.device) -> float:
    """Bytes read and written per microsecond."""
    source = torch.randn(1 << (28 if device.type == "cuda" else 25), device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(lambda: target.copy_(source), device)


def matmul_rate(device: torch.device, precision: str) -> float:
    """FLOPs per microsecond of one large `torch.mm`."""
    side = 8192 if device.type == "cuda" else 1024
    with using(precision) as dtype:
        a, b, out = torch.randn(3, side, side, device=device, dtype=dtype)
        rate = 2 * side**3 / microseconds(lambda: torch.mm(a, b, out=out), device)
    if precision == "fp32" and device.type == "cuda":  # Three TF32 products can pass plain FMA.
        return max(rate, matmul_rate(device, "tf32") / 3)
    return rate


def _warm_up(call: Call, device: torch.device) -> int:
    """Returns how many calls make a batch."""
    call()
    calls = 1
    for _ in range(2):
        calls = math.ceil(BATCH_SECONDS / _batch(call, calls, device))
    return calls


def _batch(call: Call, calls: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    synchronize()
    return (time.perf_counter() - start) / calls
