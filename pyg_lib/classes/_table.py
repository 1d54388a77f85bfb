"""The ops behind the hash maps. Being ops, they let TorchScript compile the maps.

A table is an int64 tensor. The native one is a vector of hashed slots, each a key and its position
plus one. The pure-torch one is a matrix with the sorted keys in one row and their positions below.
"""

import torch
from torch import Tensor

from pyg_lib._kernels import cpu, loader
from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments


def _build(key: Tensor, device_type: str) -> Tensor:
    check = Arguments(f"{device_type.upper()}HashMap", key.device)
    if key.device.type != device_type:
        raise check.error(f"'key' must be on a {device_type} device, but it is on {key.device}")
    if key.dtype not in (torch.int16, torch.int32, torch.int64):
        raise check.error(f"'key' must be int16, int32 or int64, but it is {key.dtype}")
    key = check.vector("'key'", key).values

    if key.is_cpu and kernels_for(key) is cpu:
        table = key.new_empty(2 * (2 * len(key) + 1), dtype=torch.int64)
        repeat = loader.load("cpu").build_table(key, table)
        repeats = key[repeat:] if repeat >= 0 else key[:0]
    else:
        table = torch.stack(key.long().sort())
        repeats = table[0, 1:][table[0, 1:] == table[0, :-1]]
    if len(repeats) > 0:
        raise check.error(
            f"'key' must be distinct, but it has the duplicated key {int(repeats[0])}"
        )
    return table


def _search(table: Tensor, query: Tensor) -> Tensor:
    check = Arguments(f"{table.device.type.upper()}HashMap", table.device)
    if query.device != table.device:
        raise check.error(f"'query' must be on {table.device}, but it is on {query.device}")
    query = check.vector("'query'", query).values
    if table.dim() == 1:
        out = _shape(table, query)
        loader.load("cpu").search_table(table, query, out, torch.get_num_threads())
        return out

    (keys, positions), query = table, query.long().contiguous()
    if len(keys) == 0:
        return torch.full_like(query, -1)
    at = torch.searchsorted(keys, query).clamp_(max=len(keys) - 1)
    return positions[at].masked_fill_(keys[at] != query, -1)


def _shape(table: Tensor, query: Tensor) -> Tensor:
    return table.new_empty(query.shape)


define_opaque("_build_table(Tensor key, str device_type) -> Tensor", _build)
define_opaque("_search_table(Tensor table, Tensor query) -> Tensor", _search, _shape)
