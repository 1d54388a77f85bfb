"""Plans: the sorting that an op needs, done once. Pickles name this module."""

from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_lib._runtime.counts import as_count, as_pair
from pyg_lib._runtime.dispatch import register_container
from pyg_lib._runtime.modes import is_readable
from pyg_lib.ops._graph.edges import sort_edges
from pyg_lib.ops._graph.pairs import find_pairs, sorted_ids
from pyg_lib.ops._graph.plan_checks import (
    AXES,
    EDGE_VECTORS,
    PAIR_VECTORS,
    TYPE_VECTORS,
    check_values,
    name_vectors,
)
from pyg_lib.ops._sort.ids import sort_types

_FORMAT = 1
_P = TypeVar("_P", bound="_Plan")


class _Plan:
    """Holds a list of index vectors and nothing else. Its sizes are their lengths."""

    __jit_unused_properties__ = ("device",)
    _tensors: list[Tensor]

    @classmethod
    def _of(cls: type[_P], tensors: list[Tensor]) -> _P:
        plan = object.__new__(cls)
        plan._tensors = list(tensors)
        return plan

    @property
    def device(self) -> torch.device:
        """Where the plan is. Its op needs it with the operands."""
        return self._tensors[0].device

    def to(self: _P, device: torch.device | str | int, non_blocking: bool = False) -> _P:
        """The same plan on `device`.

        Examples:
            >>> TypePlan(torch.tensor([1, 0]), 2).to("meta").device
            device(type='meta')
        """
        return self._of([t.to(device=device, non_blocking=non_blocking) for t in self._tensors])

    def pin_memory(self: _P) -> _P:
        """The same plan in pinned memory, as a `DataLoader` asks for it. That needs a GPU.

        Examples:
            >>> plan = TypePlan(torch.tensor([1, 0]), 2)
            >>> if torch.cuda.is_available():
            ...     plan = plan.pin_memory().to("cuda", non_blocking=True)
        """
        return self._of([tensor.pin_memory() for tensor in self._tensors])

    def __getstate__(self) -> dict[str, Any]:
        return {"format": _FORMAT, "tensors": self._tensors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict) or "format" not in state:
            raise RuntimeError(
                f"{type(self).__name__}: the stored plan is damaged: it has no format"
            )
        if state["format"] != _FORMAT:
            raise RuntimeError(
                f"{type(self).__name__}: this pyg_lib reads plans of format {_FORMAT}, but the "
                f"stored one has format {state['format']}. Upgrade pyg_lib"
            )
        names = next(names for kind, names in _VECTORS.items() if isinstance(self, kind))
        self._stored = name_vectors(type(self).__name__, names, state.get("tensors"))
        # Torch's legacy file format fills in the values only later. So bad ones raise on first use.
        with suppress(RuntimeError):
            self._accept_stored()

    def __getattr__(self, name: str) -> Any:
        if name == "_tensors" and "_stored" in vars(self):
            self._accept_stored()
        return object.__getattribute__(self, name)

    def _accept_stored(self) -> None:
        vectors = self._stored
        if all(map(is_readable, vectors.values())):
            check_values(type(self).__name__, vectors)
        self._tensors = list(vectors.values())


class TypePlan(_Plan):
    """The rows of each type, for any number of `typed_matmul` calls. Never synchronises a GPU.

    Args:
        types: Each row's type, [N], on the device that the plan is for.
        num_types: T. All types lie in [0, T).

    Raises:
        RuntimeError: If `types` is no vector of such integers.

    Examples:
        >>> plan = TypePlan(torch.tensor([1, 0, 1]), num_types=2)
        >>> plan.num_rows, plan.num_types, plan.device
        (3, 2, device(type='cpu'))
        >>> typed_matmul(torch.ones(3, 1), plan, torch.tensor([[[1.0]], [[10.0]]])).tolist()
        [[10.0], [1.0], [10.0]]
    """

    def __init__(self, types: Tensor, num_types: int) -> None:
        if not torch.jit.is_scripting():
            num_types = as_count("TypePlan", "num_types", num_types)
        ptr, order = sort_types("TypePlan", types, num_types)
        self._tensors = [ptr, order]

    @property
    def num_types(self) -> int:
        """T, with the types that have no row."""
        return self._tensors[0].shape[0] - 1

    @property
    def num_rows(self) -> int:
        """N, the length of `types`."""
        return self._tensors[1].shape[0]

    @torch.jit.unused
    def __repr__(self) -> str:
        return f"TypePlan({self.num_rows} rows, {self.num_types} types, on {self.device})"


class RelationPlan(_Plan):
    """A graph, arranged for any number of `relational_matmul` calls.

    Making one synchronises a GPU once, to learn the number of pairs. Using one never does. In a
    CUDA graph it instead takes room for all pairs that can occur, and follows each replay's edges.

    Args:
        edge_index: Sources and destinations, [2, E], in any order. An edge may repeat.
        edge_type: Each edge's relation, [E].
        num_relations: R. All relations lie in [0, R).
        size: The numbers of source and of destination nodes.

    Raises:
        RuntimeError: If an id is out of range, or a shape, dtype or device does not fit.

    Examples:
        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [0, 0, 0]]), torch.tensor([0, 0, 1])
        >>> plan = RelationPlan(edge_index, edge_type, num_relations=4, size=(3, 1))
        >>> plan.num_edges, plan.num_pairs, plan.num_relations, plan.size, plan.device
        (3, 2, 4, (3, 1), device(type='cpu'))
        >>> [ids.tolist() for ids in plan.edges()]
        [[[0, 1, 2], [0, 0, 0]], [0, 0, 1]]
    """

    def __init__(
        self, edge_index: Tensor, edge_type: Tensor, num_relations: int, size: tuple[int, int]
    ) -> None:
        self._tensors = find_pairs(edge_index, edge_type, num_relations, size)

    # TorchScript cannot name the fields of a `PairIndex` in a list.
    @property
    def num_edges(self) -> int:
        """E, with repeats."""
        return self._tensors[0].shape[0]

    @property
    def num_pairs(self) -> int:
        """How many distinct (destination, relation) pairs there are. Each costs one product."""
        return self._tensors[1].shape[0] - 1

    @property
    def num_relations(self) -> int:
        """R, with the relations that have no edge."""
        return self._tensors[7].shape[0] - 1

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of source and of destination nodes."""
        return self._tensors[4].shape[0] - 1, self._tensors[9].shape[0] - 1

    def edges(self) -> tuple[Tensor, Tensor]:
        """The `edge_index` and `edge_type` that the plan was made from, as int64."""
        ids = sorted_ids(self._tensors).index_select(1, self._tensors[0].argsort()).long()
        return ids[:2], ids[2]

    @torch.jit.unused
    def __repr__(self) -> str:
        return (
            f"RelationPlan({self.num_edges} edges in {self.num_pairs} pairs, "
            f"{self.num_relations} relations, size {self.size}, on {self.device})"
        )


class EdgePlan(_Plan):
    """A graph, arranged for any number of `graph_attention` calls.

    Making one synchronises a GPU once, except in a CUDA graph. Using one never does.

    Args:
        edge_index: Sources and destinations, [2, E], in any order. An edge may repeat.
        size: The numbers of source and of destination nodes.

    Raises:
        RuntimeError: If an id is out of range, or `edge_index` holds no integers of that shape.

    Examples:
        >>> plan = EdgePlan(torch.tensor([[1, 2], [0, 0]]), size=(3, 3))
        >>> plan.num_edges, plan.size, plan.device
        (2, (3, 3), device(type='cpu'))
        >>> x = torch.tensor([[[0.0]], [[2.0]], [[4.0]]])
        >>> graph_attention(x, x, x, plan).flatten()
        tensor([3., 0., 0.])
    """

    def __init__(self, edge_index: Tensor, size: tuple[int, int]) -> None:
        op = "EdgePlan"
        counts = [as_count(op, f"size[{i}]", n) for i, n in enumerate(as_pair(op, size))]
        self._tensors = sort_edges(op, edge_index, *counts)

    @property
    def num_edges(self) -> int:
        """E, with repeats."""
        return self._tensors[0].shape[0]

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of source and of destination nodes."""
        return self._tensors[4].shape[0] - 1, self._tensors[1].shape[0] - 1

    def __repr__(self) -> str:
        return f"EdgePlan({self.num_edges} edges, size {self.size}, on {self.device})"


_VECTORS = {TypePlan: TYPE_VECTORS, RelationPlan: PAIR_VECTORS, EdgePlan: EDGE_VECTORS}

# Graphs of the same sizes differ in their number of pairs.
_BY_PAIR = tuple(i for i, name in enumerate(PAIR_VECTORS) if AXES[name][0].startswith("pairs"))

for _plan, _varying in (TypePlan, ()), (RelationPlan, _BY_PAIR), (EdgePlan, ()):
    register_container(_plan, lambda plan: plan._tensors, _plan._of, _varying)
    # A plan that a worker hands over was never stored. Checking it would cost much of the sorting.
    ForkingPickler.register(_plan, lambda plan: (plan._of, (plan._tensors,)))
