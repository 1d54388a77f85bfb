"""Keeps a GPU two batches ahead of the model, with a stream and no thread.

While the model reads batch k, the stream samples k + 2 and gathers k + 1. Neither makes the host
wait: when it asks for the sizes of a sample, that has had a whole step to finish.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyg_lib.loader._assembly import Gathered


class Prefetcher:
    """Each batch is ready on the stream that is current when it is asked for.

    An error waits in its batch's place, so it comes when that is due and costs no other.
    """

    def __init__(
        self, op: str, started: Iterator[Any], gather: Callable[[Any], Gathered], gpu: torch.device
    ) -> None:
        self._op, self._started, self._gather, self._gpu = op, started, gather, gpu
        self._side = _side_stream(gpu)
        self._sampling: deque[Any] = deque()
        self._gathering: deque[Any] = deque()
        self._last_step: torch.cuda.Event | None = None

    def __iter__(self) -> "Prefetcher":
        return self

    def __next__(self) -> Gathered:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"{self._op}: a CUDA graph cannot capture the loading of a batch")
        main = torch.cuda.current_stream(self._gpu)
        if self._last_step is None:
            self._side.wait_stream(main)  # It may still be writing the graph or the attributes.
        else:
            self._last_step.synchronize()  # Or batches pile up behind a model that never waits.
        self._last_step = main.record_event()
        with torch.cuda.stream(self._side):
            while len(self._gathering) < 2 and self._start_samples():
                self._gather_next()

        if not self._gathering:
            raise StopIteration
        if isinstance(self._gathering[0], Exception):
            raise self._gathering.popleft()
        gathered, is_ready = self._gathering.popleft()
        main.wait_event(is_ready)
        for tensor in gathered.memory:
            if tensor.device == self._gpu:
                tensor.record_stream(main)
        return gathered

    def close(self) -> None:
        self._started = iter(())
        self._sampling.clear()
        self._gathering.clear()
        # The graph may be freed next. A capture has begun by waiting, and forbids it now.
        if not torch.cuda.is_current_stream_capturing():
            self._side.synchronize()

    def _start_samples(self) -> bool:
        """Tells whether any is under way."""
        while len(self._sampling) < 2:
            try:
                self._sampling.append(next(self._started))
            except StopIteration:
                self._started = iter(())
                break
            except Exception as error:
                self._sampling.append(error)
        return bool(self._sampling)

    def _gather_next(self) -> None:
        if isinstance(self._sampling[0], Exception):
            self._gathering.append(self._sampling.popleft())
            return
        try:
            gathered = self._gather(self._sampling.popleft())
            self._gathering.append((gathered, self._side.record_event()))
        except Exception as error:
            self._gathering.append(error)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all loaders, since torch caches memory for each stream. Its kernels go first."""
    return torch.cuda.Stream(device, priority=-1)
