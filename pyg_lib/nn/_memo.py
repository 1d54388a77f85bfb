"""Remembers what a module found out about its layers and arguments, for as long as it holds.

Reading a thousand layers in Python takes longer than running them. Telling that nothing has changed
takes a few loops in C. No batch is kept: a reading names each tensor by its place in a list.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from operator import attrgetter, getitem, is_
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.modes import PLAIN_TYPES, are_plain, without_default_device
from pyg_lib._runtime.pick import picker
from pyg_lib.nn._observers import has_global_hooks

_Reading = TypeVar("_Reading")
_MOST_READINGS = 8

_shape = attrgetter("shape")
_of_arguments = attrgetter("dtype", "device", "layout", "ndim")
_of_parameters = attrgetter("dtype", "device", "shape")
_gradient_hooks = attrgetter("_backward_hooks"), attrgetter("_post_accumulate_grad_hooks")


class Places:
    """Numbers the tensors of a call: the arguments, the parameters, and any others that turn up."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.known = {id(value): place for place, value in enumerate(values)}
        self.equally_long: list[tuple[int, int]] = []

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

    It may look into those `layers` that are of the `kinds`, and into their children. It may look
    at the `arguments`, but not at their numbers of nodes or edges, and at all that `key` tells.
    A reading that needs any other tensor is not kept.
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
        if len(values) == count and are_plain(arguments):
            if len(memo.readings) >= _MOST_READINGS:
                memo.readings.clear()
            memo.readings[key] = _Guard(places, len(arguments)), reading
    return reading, values


class _Memo:
    """How some layers stood: their classes, attributes, children and hooks."""

    def __init__(self, layers: list[Any], kinds: Container[type]) -> None:
        self.layers, self.readings = layers, dict[Hashable, Any]()
        watched = [layer for layer in layers if type(layer) in kinds]
        modules = dict.fromkeys(m for top in watched for m in (top, *top.children()))
        classes = {base for kind in set(map(type, modules)) for base in kind.__mro__[:-1]}
        self.typed, self.objects = list({*layers, *modules}), [*modules, *classes]
        self.children = [layer._modules for layer in watched]
        self.state = (
            list(map(type, self.typed)),
            [dict(vars(each)) for each in self.objects],
            list(map(dict, self.children)),
        )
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

    def fetch(self) -> list[Any]:
        return list(map(getitem, self.holders, self.names))

    def parameters(self, layers: list[Any]) -> list[Any] | None:
        """None if anything has changed but they."""
        if layers != self.layers or any(self.no_hooks) or not all(self.some_hooks):
            return None
        state = list(map(type, self.typed)), list(map(vars, self.objects)), self.children
        try:
            return self.fetch() if state == self.state else None
        except Exception:  # A parameter is gone, or an attribute is a new array.
            return None


class _Guard:
    """Whether the values of another call differ only in their entries, nodes and edges."""

    def __init__(self, places: Places, arguments: int) -> None:
        values, known = places.values, places.known
        self.types = list(map(type, values))
        tensors = [i for i, v in enumerate(values) if v is not None and type(v) in PLAIN_TYPES]
        given = [i for i in tensors if i < arguments]
        floats = [i for i in given if values[i].is_floating_point()]
        matrices = [i for i in given if values[i].dim() == 2]
        self.arguments, self.parameters = picker(given), picker(tensors[len(given) :])
        self.floats, self.trainable = picker(floats), picker(floats + tensors[len(given) :])
        self.features = picker(set(matrices).intersection(floats))
        self.edges = picker(sorted(set(matrices).difference(floats)))
        self.vectors = picker(set(floats).difference(matrices))
        twins = [(i, known[id(values[i])]) for i in tensors if known[id(values[i])] != i]
        self.twins, self.equally_long = (
            [picker(pair[side] for pair in pairs) for side in range(2)]
            for pairs in (twins, places.equally_long)
        )
        self.expected = self._describe(values)

    def holds(self, values: list[Any]) -> bool:
        if list(map(type, values)) != self.types or not are_plain(self.floats(values)):
            return False
        if self._describe(values) != self.expected:
            return False
        first, second = ([t.shape[-1] for t in pick(values)] for pick in self.equally_long)
        return first == second and all(map(is_, self.twins[0](values), self.twins[1](values)))

    def _describe(self, values: list[Any]) -> Any:
        trainable = self.trainable(values)
        return (
            list(map(_of_arguments, self.arguments(values))),
            list(map(_of_parameters, self.parameters(values))),
            [shape[-1:] for shape in map(_shape, self.features(values))],
            [shape[:1] for shape in map(_shape, self.edges(values))],
            [vector.requires_grad for vector in self.vectors(values)],
            [list(map(bool, map(hooks, trainable))) for hooks in _gradient_hooks],
        )


def _autocast_state() -> Sequence[torch.dtype | None]:
    return [
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        for device in ("cpu", "cuda")
    ]
