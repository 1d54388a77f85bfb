"""The switches. They hold for the whole process, since backward runs in threads of its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_CHOICES: dict[str, tuple[object, ...]] = {  # The first is the default.
    "backend": ("auto", "native", "reference", "sm80", "sm90"),
    "fp32": ("auto", "3xtf32", "fma"),
    "debug": (False, True),
}
_lock = threading.RLock()


class Config:
    """The switches, for the whole process. Assign to one, or `override` it for a block.

    Each starts from the environment variable `PYG_LIB_<NAME>`.

    Attributes:
        backend: `"auto"` takes the native kernels where they run, else the pure-torch
            `"reference"`. `"native"` raises instead of falling back. `"sm80"` and `"sm90"`
            are `"native"` with that family of CUDA kernels wherever it can run, faster or not.
        fp32: How CUDA kernels multiply float32 where torch forbids TF32: `"3xtf32"` on tensor
            cores, or plain `"fma"`. `"auto"` takes the first where tensor cores repay it.
        debug: Check CUDA indices on the host first, which synchronises, so that a bad one raises
            and trips no device assertion. Tell the logger `"pyg_lib"` which kernels ran.

    Raises:
        AttributeError: On setting an unknown switch.
        ValueError: On setting an unknown value.

    Examples:
        >>> with config.override(fp32="fma", debug=True):
        ...     config.fp32, config.debug
        ('fma', True)
    """

    backend: str
    fp32: str
    debug: bool
    _layers: dict[object, dict[str, object]]

    def __init__(self) -> None:
        # The settings, then the open overrides by age. Threads close theirs in any order.
        vars(self)["_layers"] = {None: {name: values[0] for name, values in _CHOICES.items()}}
        for name, choices in _CHOICES.items():
            variable = f"PYG_LIB_{name.upper()}"
            spellings = {str(int(c) if isinstance(c, bool) else c): c for c in choices}
            text = os.environ.get(variable) or next(iter(spellings))
            if text not in spellings:
                raise ValueError(f"{variable} must be one of {list(spellings)}, but it is {text!r}")
            setattr(self, name, spellings[text])

    def __setattr__(self, name: str, value: object) -> None:
        _check(name, value)
        with _lock:
            next(layer for layer in reversed(self._layers.values()) if name in layer)[name] = value
            self._apply()

    @contextmanager
    def override(self, **switches: object) -> Iterator[None]:
        """Sets switches for the length of a ``with`` block. The latest open block wins."""
        for name, value in switches.items():
            _check(name, value)
        token = object()
        try:
            with _lock:
                self._layers[token] = switches
                self._apply()
            yield
        finally:
            with _lock:
                self._layers.pop(token, None)
                self._apply()

    def _apply(self) -> None:
        """Every op reads the switches, so they are plain attributes."""
        vars(self).update({k: v for layer in self._layers.values() for k, v in layer.items()})

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in _CHOICES)})"


def _check(name: str, value: object) -> None:
    if name not in _CHOICES:
        raise AttributeError(f"pyg_lib.config has no switch {name!r}, only {list(_CHOICES)}")
    if value not in _CHOICES[name]:
        raise ValueError(
            f"pyg_lib.config.{name} must be one of {list(_CHOICES[name])}, but it is {value!r}"
        )


config = Config()
