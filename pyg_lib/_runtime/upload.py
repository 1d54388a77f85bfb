"""Moves a caller's index from the host to the operands of its op."""

import torch
from torch import Tensor


def upload(op: str, name: str, index: Tensor, device: torch.device) -> Tensor:
    """`index` on `device`, without waiting for a GPU's earlier work."""
    if device.type != "cuda":
        return index.to(device)
    # A replay would copy from host memory that is long freed.
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{op}: a CUDA graph cannot capture the copy of '{name}' from the CPU to {device}"
        )
    # The driver reads pageable memory before it returns; pinned memory might change first.
    return index.to(device, non_blocking=not index.is_pinned())
