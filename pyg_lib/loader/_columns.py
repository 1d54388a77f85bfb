"""Takes the rows of a batch from the graph's attributes."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import FeatureStore

from pyg_lib._kernels.backend import kernels_on
from pyg_lib._runtime.dtypes import FLOATS, INTEGERS
from pyg_lib._runtime.modes import are_plain
from pyg_lib.loader._host_memory import expose
from pyg_lib.loader._leaves import tensors_in
from pyg_lib.loader._placement import CPU, Placement
from pyg_lib.loader._schema import PLAIN_NODES, Schema

Attributes = list[dict[str, Any]]
"""By name, for each node type, each edge type and the whole graph. A `place` counts these."""

_NATIVE_DTYPES = (*FLOATS, *INTEGERS, torch.bool)


class Column(NamedTuple):
    place: int
    name: str
    value: Any
    axis: int | None
    """That runs through the nodes or the edges. Without one, each batch gets the whole value."""


class Columns:
    """The attributes of a `Data` or `HeteroData`, on the device as far as they fit."""

    def __init__(self, columns: list[Column], placement: Placement) -> None:
        self._device = placement.device
        self.constants: list[Column] = []
        self._locks: list[object] = []
        self._learnt: list[Column] = []
        self._others: list[Column] = []
        like: dict[tuple[torch.dtype, torch.Size], list[Column]] = defaultdict(list)

        spare = placement.spare_bytes()
        columns = [each._replace(value=_as_tensor(each)) for each in columns]
        for column in sorted(columns, key=lambda each: _size(each.value)):
            tensors = tensors_in([column.value])
            if any(each.requires_grad for each in tensors):
                self._learnt.append(column)
                continue
            is_kept = placement.gpu is not None and column.name in placement.keep_on_host
            size = sum(each.nbytes for each in tensors if each.device != self._device)
            if size <= spare and not is_kept:
                column, spare = (
                    column._replace(value=moved(column.value, self._device)),
                    spare - size,
                )
            if column.axis is None:
                self.constants.append(column)
            elif (source := self._readable(column)) is None:
                self._others.append(column)
            else:
                like[source.dtype, source.shape[1:]].append(column._replace(value=source))
        self._groups = list(like.values())
        self._dense = [column for group in self._groups for column in group]

    def take(self, ids: Sequence[Tensor], rows: list[int], out: Attributes) -> list[Tensor]:
        """Returns a tensor in each piece of memory that it has allocated."""
        # Ids go to the host first. Later they would have to wait for the copies of rows.
        of_others = [_ids_for(column, ids) for column in self._others]
        device, memory = self._device or CPU, []
        outs: list[Tensor] = []
        for group in self._groups:
            outs += _allocate([rows[column.place] for column in group], group[0].value, device)
            memory.append(outs[-1])
        if dense := self._dense:
            sources, indices = [each.value for each in dense], [ids[each.place] for each in dense]
            kernels_on(device).features.take_rows(outs, sources, indices)
            for column, taken in zip(dense, outs, strict=True):
                out[column.place][column.name] = taken
        for column, index in zip(self._others, of_others, strict=True):
            out[column.place][column.name] = taken = self._take(column, index)
            memory += tensors_in([taken])
        return memory

    def take_learnt(self, ids: Sequence[Tensor], out: Attributes) -> None:
        """Values that take gradients are never copied, and are read as late as possible."""
        for column in self._learnt:
            out[column.place][column.name] = (
                moved(column.value, self._device)
                if column.axis is None
                else self._take(column, _ids_for(column, ids))
            )

    def _readable(self, column: Column) -> Tensor | None:
        """The value for `take_rows`, if that can read it."""
        value, device = column.value, self._device or CPU
        if not _has_plain_rows(column):
            return None
        value = value.detach()  # Its shape then stays, whatever the caller assigns to `.data`.
        if value.device == device:
            return value
        if device.type == "cuda" and value.is_cpu and (exposed := expose(value, device)):
            self._locks.append(exposed[1])
            return exposed[0]
        return None

    def _take(self, column: Column, index: Tensor) -> Any:
        value, axis, device = column.value, column.axis or 0, self._device
        if isinstance(value, list | tuple):
            return [value[i] for i in index.tolist()]
        if isinstance(value, np.ndarray):
            return value.take(index.numpy(), axis)
        if not isinstance(value, Tensor):
            return moved(value[index], device)
        if device and device.type == "cuda" and value.is_cpu and _has_plain_rows(column):
            staged = torch.empty(len(index), *value.shape[1:], dtype=value.dtype, pin_memory=True)
            kernels_on(CPU).features.take_rows([staged], [value], [index])
            return staged.to(device, non_blocking=True)
        return moved(value.index_select(axis, index), device)


class StoredColumns:
    """The attributes of a `FeatureStore`, which gets one request for each batch.

    Any of them may be learnt, so they are read as late as possible.
    """

    def __init__(self, store: FeatureStore, schema: Schema, device: torch.device | None) -> None:
        self._store, self._device = store, device
        self._is_typed, self._places = (
            schema.is_typed,
            {k: i for i, k in enumerate(schema.num_nodes)},
        )

    def take(self, ids: Sequence[Tensor], out: Attributes) -> None:
        wanted = []
        for attr in map(copy.copy, self._store.get_all_tensor_attrs()):
            place = self._places.get(attr.group_name if self._is_typed else PLAIN_NODES)
            if place is not None:
                attr.index = ids[place]
                wanted.append((place, attr))
        values = self._store.multi_get_tensor([attr for _, attr in wanted])
        if self._device is not None:
            values = [moved(_from_numpy(value), self._device) for value in values]
        for (place, attr), value in zip(wanted, values, strict=True):
            if attr.attr_name != "batch" or "batch" not in out[place]:  # As in PyG.
                out[place][attr.attr_name] = value


def moved(value: Any, device: torch.device | None) -> Any:
    """Its tensors on `device`. The value itself stays as it is."""
    if device is None:
        return value
    if isinstance(value, Tensor):
        return value.to(device)
    tensors = tensors_in([value])
    if all(each.device == device for each in tensors):
        return value
    return copy.deepcopy(value, {id(each): each.to(device) for each in tensors})


def _ids_for(column: Column, ids: Sequence[Tensor]) -> Tensor:
    return ids[column.place].to(getattr(column.value, "device", None) or CPU)


def _as_tensor(column: Column) -> Any:
    return column.value if column.axis is None else _from_numpy(column.value)


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if not value.dtype.isnative or any(each < 0 or each % value.itemsize for each in value.strides):
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A mapped file may be read-only, and is only read.
        return torch.from_numpy(value)


def _size(value: Any) -> int:
    return sum(each.nbytes for each in tensors_in([value]))


def _has_plain_rows(column: Column) -> bool:
    value = column.value
    if column.axis != 0 or not isinstance(value, Tensor) or not are_plain([value]):
        return False
    return value.dtype in _NATIVE_DTYPES and not value.requires_grad and value[:1].is_contiguous()


def _allocate(counts: list[int], like: Tensor, device: torch.device) -> Sequence[Tensor]:
    """So many rows each. On a GPU they are one piece of memory."""
    row, dtype, is_worker = like.shape[1:], like.dtype, get_worker_info() is not None
    if device == CPU and not is_worker:  # The allocator would map one large piece anew each time.
        return [torch.empty(count, *row, dtype=dtype) for count in counts]
    whole = torch.empty(sum(counts), *row, dtype=dtype, device=device)
    if is_worker and whole.numel():  # It would otherwise be copied to shared memory.
        whole.set_(torch.UntypedStorage._new_shared(whole.nbytes), 0, whole.shape, whole.stride())
    return whole.unsafe_split_with_sizes(counts)
