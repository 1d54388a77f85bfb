"""The ops behind the hash maps. Being ops, they let TorchScript compile the maps."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments


def _build(key: Tensor, device_type: str) -> Tensor:
    check = Arguments(f"{device_type.upper()}HashMap", key.device)
    if key.device.type != device_type:
        raise check.error(f"'key' must be on a {device_type} device, but it is on {key.device}")
    if key.dtype not in (torch.int16, torch.int32, torch.int64):
        raise check.error(f"'key' must be int16, int32 or int64, but it is {key.dtype}")
    key = check.vector("key", key).values

    table, repeat = kernels_for(key).table.build(key)
    if repeat is not None:
        raise check.error(f"'key' must be distinct, but it has the duplicated key {repeat}")
    return table


def _search(table: Tensor, query: Tensor) -> Tensor:
    check = Arguments(f"{table.device.type.upper()}HashMap", table.device)
    if query.device != table.device:
        raise check.error(f"'query' must be on {table.device}, but it is on {query.device}")
    return kernels_for(table).table.search(table, check.vector("query", query).values)


def _shape(table: Tensor, query: Tensor) -> Tensor:
    return table.new_empty(query.shape)


define_opaque("_build_table(Tensor key, str device_type) -> Tensor", _build)
define_opaque("_search_table(Tensor table, Tensor query) -> Tensor", _search, _shape)
