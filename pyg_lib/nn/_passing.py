"""What every fused `MessagePassing` layer shares: whether to skip its steps, and pickling."""

import contextlib
from collections.abc import Mapping
from types import FunctionType
from typing import Any, ClassVar

import torch
from torch_geometric.nn import MessagePassing, aggr

from pyg_lib._runtime.modes import is_jit_tracing
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._generated import is_generated, keep_in_this_process, module_of
from pyg_lib.nn._observers import has_hooks, is_exporting_to_onnx, is_on_instance, overrides
from pyg_lib.nn._obstacles import Obstacle

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
STEPS = (
    *("message", "aggregate", "message_and_aggregate", "update", "explain_message"),
    *("_collect", "_lift", "_index_select"),
)
STEP_HOOKS = [
    f"_{step}_forward{kind}_hooks"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("_pre", "")
]


class Passing(MessagePassing):
    """Comes before the stock class among a layer's bases."""

    _stock: ClassVar[Any]
    # PyG turns to this one for an explanation. For a subclass it would take the one that it has
    # generated for the base, which knows no masks.
    _orig_propagate = MessagePassing.propagate

    def __init_subclass__(cls) -> None:
        """TorchScript knows no `super()`, and compiles a method under its function's name."""
        super().__init_subclass__()
        if "_stock" in vars(cls):
            forward = cls._stock.forward
            twin = FunctionType(
                forward.__code__,
                forward.__globals__,
                "_stock_forward",
                forward.__defaults__,
                forward.__closure__,
            )
            twin.__annotations__ = forward.__annotations__
            # In a tuple, or TorchScript would take it for an overloaded method of this class.
            cls._stock_forward, cls._unpatched_forward = twin, (forward,)

    def _forward(self, *arguments: Any) -> Any:
        reduce = self._reduction()
        given = reduce if isinstance(reduce, Obstacle) else self._read(reduce, *arguments)
        if isinstance(given, Obstacle):
            return self._fall_back(given, *arguments)
        obstacles.note(self, None)
        return self._alone(given)

    def _fall_back(self, obstacle: Obstacle, x: Any, graph: Any, *rest: Any) -> Any:
        obstacles.note(self, obstacle)
        return self._stock.forward(self, x, _without_int32(graph), *rest)

    def _read(self, *arguments: Any, **keywords: Any) -> Any:
        """From the reduction and the arguments of `forward`: an `Obstacle`, or what runs."""
        raise NotImplementedError

    def _alone(self, given: Any, /) -> Any:
        raise NotImplementedError

    def _obstacle_to_forward(self) -> Obstacle | None:
        """What keeps a layer that falls back to PyG's whole `forward` from replacing it."""
        if is_jit_tracing() or is_exporting_to_onnx():
            return obstacles.TRACED
        if self.explain:
            return obstacles.EXPLAINED
        is_patched = self._stock.forward is not type(self)._unpatched_forward[0]
        return obstacles.REPLACED if is_patched else None

    def _has_own_propagate(self, name: str = "propagate") -> bool:
        """PyG has a general one and a generated one, and may put either on the instance."""
        method = getattr(self if is_on_instance(self, name) else type(self), name)
        is_general = module_of(method) == MessagePassing.__module__
        is_pygs = is_general or is_generated(method, type(self))
        return not is_pygs or hasattr(method, "__wrapped__")

    def _has_step_hooks(self) -> bool:
        return any(getattr(self, hooks) for hooks in STEP_HOOKS)

    def _replaces_a_step(self) -> bool:
        return overrides(self, self._stock, *STEPS) or self._has_own_propagate()

    def _reduction(self) -> str | Obstacle:
        """How it reduces its messages, if nobody changes or watches them."""
        aggregation = self.aggr_module
        if (reduce := REDUCTIONS.get(type(aggregation))) is None:
            return obstacles.AGGREGATION
        if self._has_step_hooks() or has_hooks(aggregation):
            return obstacles.HOOKS
        if self._replaces_a_step() or overrides(
            aggregation, type(aggregation), "forward", "reduce"
        ):
            return obstacles.REPLACED
        return reduce

    def _set_jittable_templates(self, *args: Any, **kwargs: Any) -> None:
        if "_jinja_propagate" not in vars(type(self)):
            # PyG finds a step's arguments in the sources, and keeps the first of each class name.
            with contextlib.suppress(OSError):
                self.inspector.get_source(self._stock)
        super()._set_jittable_templates(*args, **kwargs)
        if is_generated(type(self)._orig_propagate, type(self)):
            type(self)._orig_propagate = Passing._orig_propagate
        # Only a user's subclass can be pickled whole, and not by name.
        if not type(self).__module__.startswith("pyg_lib."):
            keep_in_this_process(type(self))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        if is_generated(state.get("propagate"), type(self)):  # Left by `explain`, for one.
            del state["propagate"]
        return state


def _without_int32(graph: Any) -> Any:
    """On the CPU, torch's `gather` misreads an expanded int32 index, which is how the gradient of
    PyG's scatters reads it (torch 2.10 to 2.13)."""
    if isinstance(graph, Mapping):
        return {key: _without_int32(edges) for key, edges in graph.items()}
    is_int32 = isinstance(graph, torch.Tensor) and graph.dtype == torch.int32
    return graph.long() if is_int32 and graph.is_cpu and graph.layout == torch.strided else graph
