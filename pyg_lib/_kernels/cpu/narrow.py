"""`reference.scatter` for one matrix of narrow floating rows, whose columns share an index."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference import scatter as reference

peak, softmax = reference.peak, reference.softmax


def total(x: Tensor, index: Tensor, size: int, mean: bool) -> Tensor:
    out = x.new_empty(size, x.shape[2])
    loader.load("cpu").narrow_sum(x[0], _flat(index), mean, out, torch.get_num_threads())
    return out[None]


def product(x: Tensor, index: Tensor, size: int) -> Tensor:
    out = x.new_empty(size, x.shape[2])
    loader.load("cpu").narrow_product(x[0], _flat(index), out, torch.get_num_threads())
    return out[None]


def spread(values: Tensor, index: Tensor, rows: int, mean: bool) -> Tensor:
    if mean or values.shape[2] >= 4:  # Torch copies such rows faster.
        return reference.spread(values, index, rows, mean)
    out = values.new_empty(rows, values.shape[2])
    operands = values[0].contiguous(), _flat(index), out
    loader.load("cpu").narrow_gather(*operands, torch.get_num_threads())
    return out[None]


def extreme(x: Tensor, index: Tensor, size: int, is_max: bool) -> tuple[Tensor, Tensor]:
    out = x.new_empty(size, x.shape[2])
    arg = torch.empty_like(out, dtype=torch.int64)
    loader.load("cpu").narrow_extreme(x[0], _flat(index), is_max, out, arg, torch.get_num_threads())
    return out[None], arg[None]


def _flat(index: Tensor) -> Tensor:
    return index.flatten().long().contiguous()
