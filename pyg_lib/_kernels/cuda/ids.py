"""Checks ids on the GPU, without waiting for it. `debug` checks them on the host first."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.protocols.sort import Label
from pyg_lib._kernels.reference import ids as reference
from pyg_lib._runtime.config import config


def vet(check: Callable[..., None], *arguments: Any) -> None:
    if config.debug:
        check(*arguments)


def checked_ids(label: Label, ids: Tensor, count: int, is_sorted: bool) -> Tensor:
    vet(reference.check_values, label, ids, count, is_sorted)
    out = torch.empty_like(ids, dtype=torch.int32)
    loader.load("cuda").checked_ids(as_text(label), ids, count, is_sorted, out)
    return out


def offsets_of(label: Label, ids: Tensor, count: int) -> Tensor:
    return reference.search_offsets(checked_ids(label, ids, count, True), count)


def as_text(label: Label) -> str:
    """How a device assertion starts."""
    return "{}: '{}'".format(*label)
