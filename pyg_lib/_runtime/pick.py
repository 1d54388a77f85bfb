"""Takes many items of a sequence without a loop in Python."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

Pick = Callable[[Sequence[Any]], Sequence[Any]]


def picker(places: Iterable[int]) -> Pick:
    """As `itemgetter`, but one place or none gives a sequence too."""
    places = list(places)
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1 or None) if places else slice(0))
