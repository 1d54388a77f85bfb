"""Calls a function of the CPU library that takes `Options`, and says what to leave to BLAS."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader

# BLAS pulls ahead of our kernel once all three sides of a product are longer than this.
BLAS_SIDE = 384


def call(name: str, like: Tensor, *arguments: Any, row_limit: int = sys.maxsize) -> None:
    try:
        getattr(loader.load("cpu"), name)(torch.get_num_threads(), row_limit, *arguments)
    except MemoryError as error:
        raise loader.out_of_memory(error) from None


call_for_few_rows = functools.partial(call, row_limit=BLAS_SIDE)
"""Skips each type or pair of more than `BLAS_SIDE` rows."""


def suits_blas(like: Tensor, k: int, m: int) -> bool:
    return (
        k > BLAS_SIDE
        and m > BLAS_SIDE
        and like.element_size() >= 4  # Most CPUs have no fast BLAS for 16-bit types.
        and not loader.load("cpu").is_forked()  # Its threads may not have survived.
    )
