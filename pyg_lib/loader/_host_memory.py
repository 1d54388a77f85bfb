"""Lets a GPU read tensors where they lie in host memory."""

import weakref
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_on

# Anything larger has pages of its own. Locking a page that it shares would harm its neighbours.
_LARGEST_COPY = 2**25
_locks: "weakref.WeakValueDictionary[tuple[int, int], _Lock]" = weakref.WeakValueDictionary()


class _Lock:
    """The pages stay locked while a loader holds this."""

    def __init__(self, storage: torch.UntypedStorage, device: torch.device) -> None:
        kernels, address = kernels_on(device).features, storage.data_ptr()
        self.holds = kernels.lock_pages(device, address, storage.nbytes())
        if self.holds:
            weakref.finalize(self, _unlock, kernels, device, address, storage).atexit = False


def _unlock(kernels: Any, device: torch.device, address: int, _kept_until_now: Any) -> None:
    kernels.unlock_pages(device, address)


def expose(tensor: Tensor, device: torch.device) -> tuple[Tensor, object] | None:
    """The tensor for the GPU to read and what to keep meanwhile, or None if only the CPU can."""
    storage = tensor.untyped_storage()
    extent = storage.data_ptr(), storage.nbytes()
    if (lock := _locks.get(extent)) is not None:
        return tensor, lock
    if tensor.is_pinned():
        return tensor, None
    if _maps_a_file(storage.data_ptr()):  # Locking would read all of it into memory.
        return None
    if storage.nbytes() <= _LARGEST_COPY:
        return tensor.pin_memory(), None
    lock = _Lock(storage, device)
    return (tensor, _locks.setdefault(extent, lock)) if lock.holds else None


def _maps_a_file(address: int) -> bool:
    maps = Path("/proc/self/maps")
    if not maps.exists():
        return True
    for line in maps.read_text(errors="replace").splitlines():
        span, _, _, _, inode, *path = line.split()
        first, end = (int(each, 16) for each in span.split("-"))
        if first <= address < end:
            return inode != "0" and not "".join(path).startswith("/dev/shm/")
    return False
