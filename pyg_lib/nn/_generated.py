"""Keeps PyG's generated methods out of pickles.

PyG writes a module for each `MessagePassing` class on its first use, and puts that module's
functions on the class. cloudpickle would store them under the module's name, which no other process
can import.
"""

from types import FunctionType, MethodType
from typing import Any

from torch_geometric.nn import MessagePassing


def module_of(method: object) -> str | None:
    """The compiler of torch 2.11 misreads a bound method's `__module__`."""
    function = method.__func__ if isinstance(method, MethodType) else method
    return function.__globals__.get("__name__") if isinstance(function, FunctionType) else None


def is_generated(method: object, owner: type) -> bool:
    """Whether PyG wrote `method` for `owner` or for one of its bases."""
    return module_of(method) in {
        f"{base.__module__}_{base.__name__}_{step}"
        for base in owner.__mro__
        for step in ("propagate", "edge_updater")
    }


def keep_in_this_process(owner: type) -> None:
    for name, method in list(vars(owner).items()):
        if isinstance(method, FunctionType) and is_generated(method, owner):
            setattr(owner, name, _LocalMethod(method))


class _LocalMethod:
    """Acts as its function. It unpickles as PyG's general method, which PyG then replaces again."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._function.__get__(instance, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        # The helpers of a generated method have no general form, and the general one needs none.
        return getattr, (MessagePassing, self._function.__name__, None)
