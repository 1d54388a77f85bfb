"""Reads what the planner found out about a graph: its one wait for the GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_lib._runtime.dtypes import ID_DTYPES
from pyg_lib._runtime.modes import is_capturing


class BadGraph(IndexError, RuntimeError):
    """Edges that do not fit their nodes. PyG raises the first class for a source, and the second
    for a destination."""


def fetch(record: Tensor) -> Callable[[], Tensor]:
    """Sends it on its way. The result waits for it alone, and not for the kernels queued since."""
    if not record.is_cuda or is_capturing(record):
        return lambda: record
    copy = record.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(record.device).record_event()

    def arrived() -> Tensor:
        copied.synchronize()
        return copy

    return arrived


def read_record(op: str, record: Tensor, refuse: Callable[[], None]) -> int | None:
    """The number of pairs. `refuse` finds a bad id and raises.

    A CUDA graph cannot wait. There the number is None, and a bad id trips a device assertion.
    """
    if is_capturing(record):
        torch._assert_async(record[0] == 0, f"{op}: an id in the edges is out of range")
        return None
    has_bad_id, pairs = record.tolist()
    if has_bad_id:
        refuse()
        raise BadGraph(f"{op}: the edges changed while they were read")
    return pairs


def check_ends(op: str, name: str, edge_index: Tensor, size: tuple[int, int]) -> None:
    """Synchronises a GPU, if there is an edge."""
    if edge_index.shape[1] == 0:
        return
    for ids, count, role in zip(edge_index, size, ("source", "destination"), strict=True):
        if len(bad := ((ids < 0) | (ids >= count)).nonzero()):
            edge = int(bad[0])
            raise BadGraph(
                f"{op}: each {role} in {name} must lie in [0, {count}), but that of edge {edge} is "
                f"{int(ids[edge])}"
            )


def as_ids(ids: Tensor) -> Tensor:
    return ids if ids.dtype in ID_DTYPES else ids.int()
