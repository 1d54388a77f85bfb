"""Ops on vectors of small ids. A bad id raises on the host, or else trips a device assertion."""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.layout import as_keys
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import check_count, check_ids, check_offsets, check_range
from pyg_lib._runtime.dispatch import Operator
from pyg_lib._runtime.upload import upload


def prepare_ptr(op: str, ptr: Tensor, rows_name: str, rows: Tensor) -> Tensor:
    """`ptr`, contiguous and with `rows`. Its values are checked here unless a kernel will."""
    ptr = ptr.contiguous()
    kernels_for(ptr).ids.vet(check_offsets, op, "ptr", ptr, rows_name, rows.shape[0])
    return upload(op, "ptr", ptr, rows.device) if ptr.is_cpu else ptr


def sort_types(op: str, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
    """`ptr` and `order`: type t has the rows ``order[ptr[t]:ptr[t + 1]]``, in order."""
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
        kernels = kernels_for(types)
        kernels.ids.vet(check_range, op, "types", types, num_types)
        return kernels.sort.counting_sort(as_keys(types), num_types)

    def allocate(self, op: str, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
        order = types.new_empty(types.shape, dtype=torch.int32)
        return order.new_empty(num_types + 1), order


class _CheckedIds(Operator):
    """A copy of `ids` in int32, if they lie in [0, `count`) and, if asked, are non-decreasing."""

    def check(self, op: str, name: str, ids: Tensor, *_: Any) -> None:
        check_ids(op, name, ids, ("rows",))

    def run(self, op: str, name: str, ids: Tensor, count: int, is_sorted: bool = False) -> Tensor:
        check_count(op, f"the bound of {name}", count, is_final=True)
        return kernels_for(ids).ids.checked_ids((op, name), as_keys(ids), count, is_sorted)

    def allocate(self, op: str, name: str, ids: Tensor, *_: Any) -> Tensor:
        return ids.new_empty(ids.shape, dtype=torch.int32)


class _OffsetsOf(Operator):
    """Where the rows of each id start, if the ids are non-decreasing within [0, `count`)."""

    def check(self, op: str, name: str, ids: Tensor, count: int) -> None:
        check_ids(op, name, ids, ("rows",))

    def run(self, op: str, name: str, ids: Tensor, count: int) -> Tensor:
        check_count(op, f"len({name})", ids.shape[0], is_final=True)
        check_count(op, f"the bound of {name}", count, is_final=True)
        return kernels_for(ids).ids.offsets_of((op, name), as_keys(ids), count)

    def allocate(self, op: str, name: str, ids: Tensor, count: int) -> Tensor:
        return ids.new_empty(count + 1, dtype=torch.int32)


def count_up(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


_sort = _Sort("_sort_types(str op, Tensor types, SymInt num_types) -> (Tensor, Tensor)")
checked_ids = _CheckedIds(  # Stored programs name the last argument.
    "_checked_ids(str op, str name, Tensor ids, SymInt count, bool rising=False) -> Tensor"
)
offsets_of = _OffsetsOf("_offsets_of(str op, str name, Tensor ids, SymInt count) -> Tensor")
for _operator in _sort, checked_ids, offsets_of:
    _operator.batch_with(vmap.one_by_one)
