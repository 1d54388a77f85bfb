"""Asserts which family of CUDA kernels ran the products of a `with` block."""

from contextlib import contextmanager, nullcontext

import pyg_lib
from pyg_lib._kernels import loader


@contextmanager
def ran(sm80=None, sm90=None):
    """True if that family must run, False if it must not."""
    count = loader.load("cuda").count_launches
    before = count(False), count(True)
    yield
    assert sm80 in (None, count(False) > before[0])
    assert sm90 in (None, count(True) > before[1])


def as_forced(device, precision, *widths):
    """The family that the fixture forces, unless the SM90 kernels cannot run such products."""
    backend = pyg_lib.config.backend
    if device.type != "cuda" or backend not in ("sm80", "sm90"):
        return nullcontext()
    if backend == "sm80" or precision.name in ("fma", "float64"):
        return ran(sm80=True, sm90=False)
    unit = 16 if precision.name == "tf32" else 4
    is_aligned = all(width * precision.dtype.itemsize % unit == 0 for width in widths)
    return ran(sm80=False, sm90=True) if is_aligned else ran(sm80=True)
