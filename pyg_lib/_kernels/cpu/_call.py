"""Calls a function of the CPU library that takes `Options`, and says what to leave to BLAS."""

import sys
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader

# BLAS pulls ahead of our kernel once all three sides of a product are longer than this.
BLAS_SIDE = 384


def call(name: str, like: Tensor, *arguments: Any) -> None:
    loader.call("cpu", name, torch.get_num_threads(), sys.maxsize, *arguments)


def call_for_few_rows(name: str, like: Tensor, *arguments: Any) -> None:
    """Skips each type or pair of more than `BLAS_SIDE` rows."""
    loader.call("cpu", name, torch.get_num_threads(), BLAS_SIDE, *arguments)


def suits_blas(like: Tensor, k: int, m: int) -> bool:
    return (
        k > BLAS_SIDE
        and m > BLAS_SIDE
        and like.element_size() >= 4  # Most CPUs have no fast BLAS for 16-bit types.
        and not loader.load("cpu").is_forked()  # Its threads may not have survived.
    )
