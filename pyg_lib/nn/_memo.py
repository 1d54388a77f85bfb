"""Remembers what a module found out about its layers and arguments, for as long as it holds.

Reading a thousand layers in Python takes longer than running them. Telling that nothing has changed
takes a few loops in C. No batch is kept: a reading names each tensor by its place in a list.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import repeat
from operator import attrgetter, contains, eq, getitem, is_, itemgetter
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.modes import PLAIN_TYPES, are_plain, without_default_device
from pyg_lib._runtime.pick import Pick, picker
from pyg_lib.nn._observers import HOOKS, has_global_hooks, has_gradient_hooks

_Reading = TypeVar("_Reading")
_MOST_READINGS = 8

_tables = itemgetter(*HOOKS, "_parameters")
_of_parameter = attrgetter(
    "shape", "dtype", "device", "_backward_hooks", "_post_accumulate_grad_hooks"
)


class Places:
    """Numbers the tensors of a call: the arguments, the parameters, and any others that turn up."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.known = {id(value): place for place, value in enumerate(values)}
        self.equally_long: list[tuple[int, int]] = []
        self.suits_other_batches = True

    def of(self, tensor: Tensor) -> int:
        place = self.known.setdefault(id(tensor), len(self.values))
        if place == len(self.values):
            self.values.append(tensor)
        return place

    def assume_equally_long(self, first: Tensor, second: Tensor) -> None:
        """Along their last axes."""
        self.equally_long.append((self.of(first), self.of(second)))


def recall(
    owner: torch.nn.Module,
    kinds: Container[type],
    layers: Iterable[Any],
    key: Hashable,
    arguments: list[Any],
    read: Callable[[Places], _Reading],
) -> tuple[_Reading, list[Any]]:
    """What `read` gives or would give, and the values that its places refer to.

    Of modules whose class is among `kinds`, it may read all attributes of the `layers`, and the
    hooks, methods and parameters of their children. It may also depend on `key`, and on the
    `arguments` except for their entries and their numbers of nodes and edges. A reading that needs
    any other tensor is not kept.
    """
    layers, memo = list(layers), owner.__dict__.get("_memo")
    if memo is None or (parameters := memo.parameters(layers)) is None:
        memo = owner.__dict__["_memo"] = _Memo(layers, kinds)
        parameters = memo.fetch()
    key, values = (key, has_global_hooks(), *_autocast_state()), arguments + parameters
    guard, reading = memo.readings.get(key, (None, None))
    with without_default_device():
        if guard is not None and guard.holds(values):
            return reading, values

    count, places = len(values), Places(values)
    reading = read(places)
    with without_default_device():
        if places.suits_other_batches and len(values) == count and are_plain(arguments):
            if len(memo.readings) >= _MOST_READINGS:
                memo.readings.clear()
            memo.readings[key] = _Guard(places, len(arguments)), reading
    return reading, values


class _Memo:
    """How some layers stood: their classes, attributes, hooks and children."""

    def __init__(self, layers: list[Any], kinds: Container[type]) -> None:
        self.layers, self.readings = layers, dict[Hashable, Any]()
        watched = [layer for layer in layers if type(layer) in kinds]
        self.modules = layers + [child for layer in watched for child in layer.children()]
        self.types = list(map(type, self.modules))
        children = [child for child in self.modules[len(layers) :] if type(child) in kinds]
        modules = watched + children
        classes = {base for kind in set(map(type, modules)) for base in kind.__mro__[:-1]}
        self.dicts = [*map(vars, (*watched, *classes)), *(layer._modules for layer in watched)]
        self.copies = list(map(dict, self.dicts))
        self.inner = list(map(vars, children))
        self.replaced, self.tables = self._find_replaced(), list(map(_tables, self.inner))
        hooks = [
            value
            for module in modules
            for name, value in vars(module).items()
            if name.endswith("_hooks") and isinstance(value, dict) and "state_dict" not in name
        ]
        self.no_hooks, self.some_hooks = [h for h in hooks if not h], [h for h in hooks if h]
        self.holders = [m._parameters for m in modules for _ in m._parameters]
        self.names = [name for m in modules for name in m._parameters]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle of its owner starts without one."""
        return type(None), ()

    def _find_replaced(self) -> list[list[bool]]:
        """Which children have a method of their own."""
        return [list(map(contains, self.inner, repeat(name))) for name in ("forward", "reduce")]

    def fetch(self) -> list[Any]:
        return list(map(getitem, self.holders, self.names))

    def parameters(self, layers: list[Any]) -> list[Any] | None:
        """None if anything has changed but they."""
        try:
            is_unchanged = (
                layers == self.layers
                and not any(self.no_hooks)
                and all(self.some_hooks)
                and list(map(type, self.modules)) == self.types
                and self._find_replaced() == self.replaced
                and self.dicts == self.copies
                and all(map(eq, map(_tables, self.inner), self.tables))
            )
            return self.fetch() if is_unchanged else None
        except Exception:  # A parameter is gone, or an attribute is another array.
            return None


class _Guard:
    """Whether the values of another call differ only in their entries, nodes and edges."""

    def __init__(self, places: Places, arguments: int) -> None:
        values, known = places.values, places.known
        self.types = list(map(type, values))
        tensors = [i for i, v in enumerate(values) if v is not None and type(v) in PLAIN_TYPES]
        given = [i for i in tensors if i < arguments]
        parameters = tensors[len(given) :]
        floats = [i for i in given if values[i].is_floating_point()]
        ids = [i for i in given if not values[i].is_floating_point()]
        # A table of hooks equals itself whatever it holds, so one that exists is looked into.
        hooked = [i for i in parameters if _of_parameter(values[i])[-2:] != (None, None)]
        self.floats = picker(floats)
        # A checkpoint needs the same steps again, so features that become one are read anew.
        self.distinct = len(set(map(id, self.floats(values))))
        self.forms: list[tuple[Callable[[Tensor], Any], Pick, list[Any]]] = [
            (form, pick, list(map(form, pick(values))))
            for form, pick in (
                (_of_floats, self.floats),
                (_of_ids, picker(ids)),
                (_of_parameter, picker(parameters)),
                (has_gradient_hooks, picker(hooked)),
            )
        ]
        twins = [(i, known[id(values[i])]) for i in tensors if known[id(values[i])] != i]
        self.twins, self.equally_long = (
            [picker(pair[side] for pair in pairs) for side in range(2)]
            for pairs in (twins, places.equally_long)
        )

    def holds(self, values: list[Any]) -> bool:
        if list(map(type, values)) != self.types:
            return False
        floats = self.floats(values)
        if not are_plain(floats) or len(set(map(id, floats))) != self.distinct:
            return False
        for form, pick, expected in self.forms:
            if not all(map(eq, map(form, pick(values)), expected)):
                return False
        first, second = ([t.shape[-1] for t in pick(values)] for pick in self.equally_long)
        return first == second and all(map(is_, self.twins[0](values), self.twins[1](values)))


def _of_floats(x: Tensor) -> tuple[Any, ...]:
    """Features, or the weights of edges."""
    shape = x.shape
    detail = shape[1] if len(shape) == 2 else x.requires_grad
    return len(shape), detail, x.dtype, x.device, has_gradient_hooks(x)


def _of_ids(ids: Tensor) -> tuple[Any, ...]:
    shape = ids.shape
    return len(shape), len(shape) == 2 and shape[0], ids.dtype, ids.device, ids.layout


def _autocast_state() -> Sequence[torch.dtype | None]:
    return [
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        for device in ("cpu", "cuda")
    ]
