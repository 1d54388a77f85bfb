"""Ops on vectors of small ids. A bad id raises on the host, or else trips a device assertion."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels import cpu, cuda
from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import (
    check_count,
    check_ids,
    check_range,
    check_rising,
    checks_on_host,
)
from pyg_lib._runtime.dispatch import Operator


def sort_types(op: str, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
    """`ptr` and `order`: type t has the rows ``order[ptr[t]:ptr[t + 1]]``, rising."""
    if not torch.jit.is_scripting():
        return _sort(op, types, num_types)
    return torch.ops.pyg._sort_types(op, types, num_types)


class _Sort(Operator):
    def check(self, op: str, types: Tensor, num_types: int) -> None:
        check_ids(op, "types", types, ("rows",))
        check_count(op, "num_types", num_types)

    def run(self, op: str, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
        check_count(op, "len(types)", types.shape[0], is_final=True)
        check_count(op, "num_types", num_types, is_final=True)
        if checks_on_host(types):
            check_range(op, "types", types, num_types)
        return kernels_for(types).sort.counting_sort(as_keys(types), num_types)

    def allocate(self, op: str, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
        order = types.new_empty(types.shape, dtype=torch.int32)
        return order.new_empty(num_types + 1), order


class _CheckedIds(Operator):
    """A copy of `ids` in int32, if they all lie in [0, `count`) and, with `rising`, never fall."""

    def check(self, op: str, name: str, ids: Tensor, *_: Any) -> None:
        check_ids(op, name, ids, ("rows",))

    def run(self, op: str, name: str, ids: Tensor, count: int, rising: bool = False) -> Tensor:
        check_count(op, f"the bound of {name}", count, is_final=True)
        if not checks_on_host(ids):
            return cuda.sort.checked_ids(f"{op}: '{name}'", as_keys(ids), count, rising)
        check_range(op, name, ids, count)
        narrow = self.allocate(op, name, ids).copy_(ids)
        if rising:
            check_rising(op, name, narrow.cpu())
        return narrow

    def allocate(self, op: str, name: str, ids: Tensor, *_: Any) -> Tensor:
        return ids.new_empty(ids.shape, dtype=torch.int32)


class _OffsetsOf(Operator):
    """Where the rows of each id start, if the ids rise within [0, `count`)."""

    def check(self, op: str, name: str, ids: Tensor, count: int) -> None:
        check_ids(op, name, ids, ("rows",))

    def run(self, op: str, name: str, ids: Tensor, count: int) -> Tensor:
        check_count(op, f"len({name})", ids.shape[0], is_final=True)
        check_count(op, f"the bound of {name}", count, is_final=True)
        if (
            kernels_for(ids) is cpu
            and (ptr := cpu.sort.offsets_of(as_keys(ids), count)) is not None
        ):
            return ptr
        ids = checked_ids(op, name, ids, count, True)
        return torch.searchsorted(ids, count_up(count + 1, ids), out_int32=True)

    def allocate(self, op: str, name: str, ids: Tensor, count: int) -> Tensor:
        return ids.new_empty(count + 1, dtype=torch.int32)


def count_up(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def as_keys(ids: Tensor) -> Tensor:
    return (ids if ids.dtype == torch.int64 else ids.int()).contiguous()


_sort = _Sort("_sort_types(str op, Tensor types, SymInt num_types) -> (Tensor, Tensor)")
checked_ids = _CheckedIds(
    "_checked_ids(str op, str name, Tensor ids, SymInt count, bool rising=False) -> Tensor"
)
offsets_of = _OffsetsOf("_offsets_of(str op, str name, Tensor ids, SymInt count) -> Tensor")
for _operator in _sort, checked_ids, offsets_of:
    _operator.batch_with(vmap.one_by_one)
