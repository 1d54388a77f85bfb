"""The switches. They hold for the whole process, since backward runs in threads of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_CHOICES: dict[str, tuple[object, ...]] = {  # The first is the default.
    "backend": ("auto", "native", "reference", "sm80", "sm90"),
    "fp32": ("3xtf32", "fma"),
    "debug": (False, True),
}


class Config:
    """Each switch starts from the environment variable ``PYG_LIB_<NAME>``.

    Attributes:
        backend: ``"auto"`` takes the native kernels where they run, else the pure-torch
            ``"reference"``. ``"native"`` raises instead of falling back. ``"sm80"`` and ``"sm90"``
            are ``"native"`` with that family of CUDA kernels.
        fp32: How CUDA kernels multiply float32 where torch forbids TF32: ``"3xtf32"`` on tensor
            cores, or plain ``"fma"``.
        debug: Check a CUDA ``ptr`` on the host, which synchronises, so that a bad one raises an
            ordinary exception and not a device assertion.
    """

    backend: str
    fp32: str
    debug: bool

    def __init__(self) -> None:
        for name, choices in _CHOICES.items():
            variable = f"PYG_LIB_{name.upper()}"
            spellings = {str(int(c) if isinstance(c, bool) else c): c for c in choices}
            text = os.environ.get(variable) or next(iter(spellings))
            if text not in spellings:
                raise ValueError(f"{variable} must be one of {list(spellings)}, but it is {text!r}")
            setattr(self, name, spellings[text])

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _CHOICES:
            raise AttributeError(f"pyg_lib.config has no switch {name!r}, only {list(_CHOICES)}")
        if value not in _CHOICES[name]:
            raise ValueError(
                f"pyg_lib.config.{name} must be one of {list(_CHOICES[name])}, but it is {value!r}"
            )
        super().__setattr__(name, value)

    @contextmanager
    def override(self, **switches: object) -> Iterator[None]:
        """Sets switches for the length of a ``with`` block."""
        before = dict(vars(self))
        try:
            for name, value in switches.items():
                setattr(self, name, value)
            yield
        finally:
            vars(self).update({name: before[name] for name in switches.keys() & before.keys()})

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


config = Config()
