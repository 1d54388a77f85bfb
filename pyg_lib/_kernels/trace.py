"""Asks the native libraries which of their functions and CUDA kernels this thread runs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from pyg_lib._kernels import loader

_MOST_BYTES = 1 << 16


@contextmanager
def recording() -> Iterator[list[str]]:
    """The list is filled at the end of the block. Blocks may be nested."""
    starts = []
    for device_type in "cpu", "cuda":
        with suppress(loader.Unavailable):
            library = loader.load(device_type)
            starts.append((library, library.start_trace()))
    names: list[str] = []
    try:
        yield names
    finally:
        text = torch.empty(_MOST_BYTES, dtype=torch.uint8, device="cpu")
        for library, start in starts:
            lines = bytes(text[: library.stop_trace(start, text)].tolist()).decode().splitlines()
            names += [line for line in lines if not line.endswith("_trace")]
