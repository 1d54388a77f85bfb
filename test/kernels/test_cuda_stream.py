"""Sums of wide gathered rows, which run ahead across the ends of segments."""

import pytest
import torch
from oracle import offsets, poison_allocator

from pyg_lib._kernels import trace
from pyg_lib._kernels.backend import kernels_for

ROWS = 300
LENGTHS = {
    "ones": [1] * 5_000,
    "mostly empty": [0] * 40 + [0, 0, 0, 3, 0, 1] * 1_200 + [0] * 100,
    "around a cut": [*range(100), 31, 32, 33, 64, 65, 1],
    "hubs": [5_000, 0, 2, 700, 9_000],
    "long chunks": [3, 0, 17, 40] * 16_000 + [30_000, 2],
}


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_every_entry_counts_once(gpu, lengths, dtype):
    """Small multiples of a quarter add up exactly, so only the result is rounded."""
    ptr = offsets(LENGTHS[lengths], gpu, torch.int32)
    index = torch.randint(ROWS, (sum(LENGTHS[lengths]),), device=gpu, dtype=torch.int32)
    weights = torch.randint_like(index, -2, 3).to(dtype)
    divisor_ptr = offsets([1, 2, 4] * (ROWS // 3), gpu, torch.int32)
    segments = torch.repeat_interleave(ptr.diff().long())
    gather = kernels_for(ptr).gather

    def expected(x, factors):
        counts = torch.zeros(len(ptr) - 1, ROWS, device=gpu, dtype=torch.float64)
        return counts.index_put_((segments, index.long()), factors.double(), True) @ x.double()

    for vectors in 17, 32, 40, 64:
        x = torch.randint(-3, 4, (ROWS, vectors * 16 // dtype.itemsize), device=gpu).to(dtype)
        poison_allocator(gpu)
        with trace.recording() as names:
            plain = gather.gather_sum(x, ptr, index)
        assert any("stream_kernel" in name for name in names)
        sums = expected(x, torch.ones_like(weights))
        assert torch.equal(plain, sums.to(dtype))
        weighted = gather.gather_sum(x, ptr, index, weights)
        assert torch.equal(weighted, expected(x, weights).to(dtype))
        divided = gather.gather_sum(x, ptr, index, weights, divisor_ptr=divisor_ptr)
        assert torch.equal(divided, expected(x, weights / divisor_ptr.diff()[index]).to(dtype))
        gather.gather_add(x, ptr, index, out := torch.ones_like(plain))
        assert torch.equal(out, (sums + 1).to(dtype))
