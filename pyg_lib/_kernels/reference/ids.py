"""Checks ids on the host, which synchronises a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.protocols.sort import Label
from pyg_lib._runtime.checks import check_range, check_sorted


def vet(check: Callable[..., None], *arguments: Any) -> None:
    check(*arguments)


def checked_ids(label: Label, ids: Tensor, count: int, is_sorted: bool) -> Tensor:
    check_values(label, ids, count, is_sorted)
    return ids.to(torch.int32, copy=True)


def offsets_of(label: Label, ids: Tensor, count: int) -> Tensor:
    return search_offsets(checked_ids(label, ids, count, True), count)


def check_values(label: Label, ids: Tensor, count: int, is_sorted: bool) -> None:
    check_range(*label, ids, count)
    if is_sorted:
        check_sorted(*label, ids)


def search_offsets(ids: Tensor, count: int) -> Tensor:
    each_id = torch.arange(count + 1, dtype=ids.dtype, device=ids.device)
    return torch.searchsorted(ids, each_id, out_int32=True)
