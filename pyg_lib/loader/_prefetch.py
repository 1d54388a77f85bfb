"""Keeps a GPU two batches ahead of the model, with a stream and no thread.

While the model reads batch k, the stream samples k + 2 and gathers k + 1. Neither makes the host
wait: when it asks for the sizes of a sample, that has had a whole step to finish.
"""

import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import torch

from pyg_lib.loader._assembly import Gathered

T = TypeVar("T")


def prefetched(
    op: str, started: Iterator[T], gather: Callable[[T], Gathered], device: torch.device
) -> Generator[Gathered, None, None]:
    """Each is ready on the stream that is current when it is asked for."""
    side = _side_stream(device)

    def queue(sample: T) -> tuple[Gathered, torch.cuda.Event]:
        return gather(sample), side.record_event()

    queued = _one_ahead(map(queue, _one_ahead(started)))
    last_step = None
    try:
        while True:
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(f"{op}: a CUDA graph cannot capture the loading of a batch")
            main = torch.cuda.current_stream(device)
            if last_step is None:
                side.wait_stream(main)  # It may still be writing the graph or the attributes.
            else:
                last_step.synchronize()  # Or batches would pile up behind a model that never waits.
            last_step = main.record_event()
            with torch.cuda.stream(side):
                gathered, is_ready = next(queued, (None, None))
            if gathered is None or is_ready is None:
                return
            main.wait_event(is_ready)
            for tensor in gathered.memory:
                if tensor.device == device:
                    tensor.record_stream(main)
            yield gathered
    finally:
        queued.close()
        # The graph may be freed next. A capture has begun by waiting, and forbids it now.
        if not torch.cuda.is_current_stream_capturing():
            side.synchronize()


def _one_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """Yields each item once the next has been made."""
    waiting: list[T] = []
    for item in items:
        waiting.append(item)
        if len(waiting) > 1:
            yield waiting.pop(0)
    yield from waiting


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all loaders, since torch caches memory for each stream. Its kernels go first."""
    return torch.cuda.Stream(device, priority=-1)
