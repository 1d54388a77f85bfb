"""Running out of memory, and not keeping any."""

import ctypes
import gc
import os
import subprocess
import sys
import weakref

import pytest
import torch
from calls import every_call

from pyg_lib import ops

# Each call is tried with more and more room, so it fails at one allocation after another.
SQUEEZE = """
import resource, sys, torch
from pathlib import Path
from calls import every_call, same

device = sys.argv[1]

def leave(room):
    if device == "cuda":
        torch.cuda.empty_cache()
        share = (torch.cuda.memory_reserved() + room) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    else:
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))

failures = 0
for name, call in every_call(device, *((150_000, 64) if device == "cuda" else (40_000, 4))).items():
    expected, room = call(), 1 << 18
    while True:
        leave(room)
        try:
            results = call()
            break
        except (RuntimeError, MemoryError) as error:
            assert isinstance(error, MemoryError) or "memory" in str(error), (name, error)
            failures, room = failures + 1, room * 5 // 4
        finally:
            leave(1 << 40)
    assert same(results, expected), name
print(failures)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_every_op_works_again_after_running_out_of_memory(device):
    # Large blocks then go back to the system at once, where the limit sees them.
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, "-c", SQUEEZE, device.type]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 30


def bytes_in_use(device):
    """Of the C heap, of Python's (roughly) and of the GPU's."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2"):
        pytest.skip("needs glibc 2.33")

    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    libc.mallinfo2.restype = Info
    gc.collect()
    _, _, _, _, mapped, _, _, allocated, *_ = libc.mallinfo2().counts
    on_gpu = torch.cuda.memory_allocated() if device.type == "cuda" else 0
    return mapped + allocated + 16 * sys.getallocatedblocks() + on_gpu


@pytest.mark.slow
def test_a_hundred_thousand_calls_keep_no_memory(device):
    x, ptr = torch.ones(4, 2, device=device), torch.tensor([0, 5])

    def refused():
        with pytest.raises(RuntimeError):
            ops.segment_outer(x, ptr, x)

    calls, good = (
        [*every_call(device, 12, 4).values(), refused],
        torch.tensor([0, 4], device=device),
    )

    def run(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
            for _ in range(400):
                ops.segment_outer(x, good, x)
        return bytes_in_use(device)

    before = run(20)
    # One tensor that any op kept from each of its calls would exceed this.
    assert run(250) - before < 250 * 200


@pytest.mark.parametrize("op", ["relational_matmul", "graph_attention"])
def test_a_loss_that_is_kept_does_not_keep_the_plan(device, op):
    x, edges = (
        torch.ones(3, 3, 3, device=device, requires_grad=True),
        torch.eye(2).long().to(device),
    )
    if op == "graph_attention":
        plan = ops.EdgePlan(edges, (3, 3))
        loss = ops.graph_attention(x, x, x, plan).sum()
    else:
        plan = ops.RelationPlan(edges, edges[0], 3, (3, 3))
        loss = ops.relational_matmul(x[0], plan, x).sum()
    sources = weakref.ref(plan._tensors[2])
    del plan
    loss.backward(retain_graph=True)
    assert sources() is not None
    loss.backward()
    assert sources() is None
