"""Rules for `vmap`. In the segment products a batch becomes more rows, or types, of one call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Dims = Sequence[int | None]


def matmul(op: Callable[..., Any], size: int, dims: Dims, *arguments: Any) -> Tensor:
    if dims[1] is not None:
        return one_by_one(op, size, dims, *arguments)
    inputs, ptr, other, bias = arguments
    if dims[0] is not None and dims[2] is None and dims[3] is None:
        # The copies of a row share its matrix, so they can follow one another.
        inputs = inputs.movedim(dims[0], 1)
        out = op(inputs.flatten(0, 1), ptr.long() * size, other, bias)
        return out.unflatten(0, inputs.shape[:2]).transpose(0, 1)
    inputs, other = _lead(inputs, dims[0], size), _lead(other, dims[2], size)
    bias = bias if bias is None else _lead(bias, dims[3], size).flatten(0, 1)
    out = op(inputs.flatten(0, 1), _repeat(ptr, size, inputs.shape[1]), other.flatten(0, 1), bias)
    return out.unflatten(0, inputs.shape[:2])


def outer(op: Callable[..., Any], size: int, dims: Dims, *arguments: Any) -> Any:
    """For rows and `ptr`, and maybe more rows."""
    if dims[1] is not None:
        return one_by_one(op, size, dims, *arguments)
    ptr = arguments[1]
    a, *b = (_lead(rows, dim, size) for rows, dim in zip(arguments[::2], dims[::2], strict=True))
    result = op(a.flatten(0, 1), _repeat(ptr, size, a.shape[1]), *(r.flatten(0, 1) for r in b))
    shape = (size, ptr.shape[0] - 1)
    if isinstance(result, Tensor):
        return result.unflatten(0, shape)
    return tuple(part.unflatten(0, shape) for part in result)


def stacked(op: Callable[..., Any], size: int, dims: Dims, *arguments: Any) -> Tensor:
    """For an op on stacks of matrices."""
    led = [
        _lead(a, dim, size) if isinstance(a, Tensor) else a
        for a, dim in zip(arguments, dims, strict=True)
    ]
    out = op(*(a.flatten(0, 1) if isinstance(a, Tensor) else a for a in led))
    return out.unflatten(0, led[0].shape[:2])


def _lead(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def _repeat(ptr: Tensor, size: int, rows: int) -> Tensor:
    """The offsets of `size` copies of the rows. They are valid only if `ptr` is."""
    starts = torch.arange(size, device=ptr.device).unsqueeze(1) * rows
    return torch.cat([ptr[:1].long(), (starts + ptr[1:]).flatten()])


def one_by_one(op: Callable[..., Any], size: int, dims: Dims, *arguments: Any) -> Any:
    """For any op, and for a batch of `ptr`: joined into one, their ends could not be checked."""
    results = [
        op(
            *(
                a if dim is None else a.select(dim, i)
                for a, dim in zip(arguments, dims, strict=True)
            )
        )
        for i in range(size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results)
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))
