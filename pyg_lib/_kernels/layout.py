"""Brings tensors into the layouts that native kernels read, copying only what they cannot."""

import torch
from torch import Tensor

_MAX_STRIDE = 1 << 28  # `Matrix::kMaxStride`


def by_rows(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy if its rows are not contiguous."""
    if tensor.is_contiguous():
        return tensor
    strides = tensor.stride()
    if strides[-1] == 1 and max(strides) < _MAX_STRIDE:
        return tensor
    # The gradient of a sum repeats one row, and so can its copy.
    distinct = tensor[tuple(slice(None if stride else 1) for stride in strides[:-1])]
    return distinct.contiguous().expand_as(tensor)


def by_rows_or_columns(weight: Tensor) -> Tensor:
    if weight.is_contiguous():
        return weight
    strides = weight.stride()
    return weight if strides[-2] == 1 and strides[-1] < _MAX_STRIDE else by_rows(weight)


def as_keys(ids: Tensor) -> Tensor:
    return (ids if ids.dtype == torch.int64 else ids.int()).contiguous()
