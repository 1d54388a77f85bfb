"""A CUDA graph of a function of a batch, and a record of all that it has built in."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from pyg_lib._runtime.pick import picker
from pyg_lib.loader._assembly import Graph
from pyg_lib.loader._leaves import leaves_in, tensors_in

_BY_VALUE = (bool, int, float, str)
_FORM_OF_INPUT = attrgetter("shape", "dtype", "requires_grad")


def leaves_of(batch: Graph) -> list[Any]:
    """Without the lists and arrays that have an item for each row. No replay could read those."""
    stores = [store._mapping for store in batch.stores]
    return leaves_in(
        value
        for store in stores
        for value in store.values()
        if type(value) is Tensor or not _is_list_of_rows(store, value)
    )


def _is_list_of_rows(store: dict[str, Any], value: Any) -> bool:
    if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) == 0:
        return False
    return any(len(value) == len(store[name]) for name in ("n_id", "e_id") if name in store)


class _Unreadable:
    """Stands for such a list during the capture."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any) -> Any:
        raise RuntimeError(
            f"it reads {self._name!r}, which is no tensor and changes with each batch"
        )

    __getattr__ = __getitem__ = __iter__ = __len__ = __contains__ = _refuse


def is_input(leaf: Any) -> bool:
    """Whether a replay can take another one."""
    return isinstance(leaf, Tensor) and leaf.is_cuda


class Watch:
    """Tells when a graph no longer stands for a call. Walking a model would outlast the replay."""

    def __init__(self, model: Module, optimizer: Optimizer | None) -> None:
        self._optimizer, self._modules = optimizer, list(model.modules())
        dicts = map(attrgetter("_modules", "_parameters", "_buffers"), self._modules)
        self._dicts = [each for each in chain.from_iterable(dicts) if each]
        self._members = list(_values(self._dicts))
        self._weights = tensors_in(each for each in self._members if not is_lazy(each))

    def form(self, leaves: list[Any]) -> list[Any]:
        """It is equal for two calls only if one graph serves both."""
        form = [
            [_FORM_OF_INPUT(each) if is_input(each) else _mark(each) for each in leaves],
            list(map(id, _values(self._dicts))),
            list(map(attrgetter("training"), self._modules)),
            list(map(Tensor.data_ptr, self._weights)),
            list(map(attrgetter("requires_grad"), self._weights)),
            torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        ]
        if self._optimizer is not None:
            for group in self._optimizer.param_groups:
                form += len(group["params"]), list(map(_mark, _options(group)))
            form.append(list(map(id, self._optimizer.state.values())))
        return form

    def held(self, leaves: list[Any]) -> list[Any]:
        """What must outlive a graph, so that no other takes its address or its id."""
        held = [*(each for each in leaves if not is_input(each)), *self._members]
        held += [each.detach() for each in self._weights]
        if self._optimizer is not None:
            states = list(self._optimizer.state.values())
            held += states, tensors_in(states), list(map(_options, self._optimizer.param_groups))
        return held


class Capture:
    """Nothing runs during the capture. `batch` becomes its own, and each replay overwrites that."""

    def __init__(self, function: Callable[[Graph], Any], batch: Graph) -> None:
        leaves, places = leaves_of(batch), defaultdict(list)
        for place, leaf in enumerate(leaves):
            if is_input(leaf):
                places[leaf.dtype].append(place)  # One launch copies many tensors of one dtype.
                self._device = leaf.device
        self._inputs = [(list(pick(leaves)), pick) for pick in map(picker, places.values())]
        for store in (each._mapping for each in batch.stores):
            lists = [name for name, value in store.items() if _is_list_of_rows(store, value)]
            store.update({name: _Unreadable(name) for name in lists})
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device):
            capture = torch.cuda.graph(
                self._graph, stream=_capture_stream(self._device), capture_error_mode="thread_local"
            )
            with capture, _refusing_to_wait():
                self._result = function(batch)

    def replay(self, leaves: list[Any]) -> Any:
        for inputs, pick in self._inputs:
            torch._foreach_copy_(inputs, list(pick(leaves)))
        self._graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self._result)


def forget_stream(parameter: Tensor) -> None:
    """While any result of a parameter lives, its gradient stays on that result's stream.

    A capture would fail there. Only a change of dtype makes autograd let go of it.
    """
    if not is_lazy(parameter) and parameter.requires_grad:
        data = parameter.data
        other = torch.float32 if data.dtype == torch.float64 else torch.float64
        parameter.data = data.new_empty(0, dtype=other)
        parameter.data = data


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Torch's own lies on whichever GPU was captured first."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Torch then raises before CUDA does, which would leave the capture beyond repair."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _values(dicts: list[dict[str, Any]]) -> Iterator[Any]:
    return chain.from_iterable(map(dict.values, dicts))


def _options(group: dict[str, Any]) -> list[Any]:
    return leaves_in(
        value for name, value in group.items() if name not in ("params", "param_names")
    )


def _mark(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_cpu and value.numel() == 1:
        return value.item()
    return value if isinstance(value, _BY_VALUE) else (id(value),)
