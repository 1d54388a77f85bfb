"""The iterator of a loader."""

import sys
from collections.abc import Iterator, Sized
from contextlib import ExitStack
from typing import Any


class Epoch:
    """As torch's, it has a length and goes on after an error. `ending` runs once it is dropped."""

    def __init__(self, batches: Iterator[Any], length_of: Sized, ending: ExitStack) -> None:
        self._batches, self._length_of, self._ending = batches, length_of, ending

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return len(self._length_of)

    def __next__(self) -> Any:
        batches, ending = self._batches, self._ending
        del self  # A traceback keeps this frame, and must not keep the workers.
        try:
            return next(batches)
        except StopIteration:
            ending.close()
            raise

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self._ending.close()
