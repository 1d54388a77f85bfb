from collections.abc import Mapping
from typing import NamedTuple

from harness.measure import Call


class OpCase(NamedTuple):
    name: str
    ours: Call
    peers: Mapping[str, Call]
    """The same job in plain torch or SciPy."""
    moved_bytes: int | None = None
    """What it must read and write, if memory sets its floor."""
