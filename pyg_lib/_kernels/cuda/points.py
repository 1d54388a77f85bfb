"""Searches among points on CUDA. `reference.points` defines them."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.types.own_row import OwnRow
from pyg_lib._runtime.upload import upload


def neighbors(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, r: float | None, own_row: OwnRow
) -> Tensor:
    library = loader.load("cuda")
    pointers = _upload("knn, radius or nearest", x, ptr_x, ptr_y)
    search = x.T.contiguous(), y.contiguous(), *pointers, -1.0 if r is None else r, own_row
    offsets = y.new_zeros(len(y) + 1, dtype=torch.int64)
    library.count_neighbors(*search, k, offsets[1:])
    offsets = offsets.cumsum(0)
    # Without a radius, the host can count the pairs itself and need not wait.
    pairs = (ptr_x.diff().clamp(max=k) * ptr_y.diff()).sum() if r is None else offsets[-1]
    out = offsets.new_empty(2, int(pairs))
    library.list_neighbors(*search, offsets, out)
    return out


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, starts: Tensor) -> Tensor:
    out = x.new_empty(int(out_ptr[-1]), dtype=torch.int64)
    largest, steps = int(ptr.diff().max()), int(out_ptr.diff().max())
    operands = x.T.contiguous(), *_upload("fps", x, ptr, out_ptr, starts), largest, steps, out
    loader.call("cuda", "farthest_points", *operands)
    return out


def _upload(op: str, like: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """In one transfer."""
    joined = upload(op, "ptr", torch.cat(vectors), like.device)
    return joined.split_with_sizes([len(vector) for vector in vectors])
