"""What the attention layers that know the types of their edges share."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import EdgeType

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import ID_DTYPES
from pyg_lib._runtime.modes import are_plain, is_intercepted, without_default_device
from pyg_lib.nn import _dense
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._messages import check_edge_index, is_matrix
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._passing import REDUCTIONS, Passing
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Schema
from pyg_lib.ops._aggregate.tables import upload


class TypedAttention(Passing):
    """A layer reads its arguments, and then runs all its edge types as one."""

    _reductions: ClassVar[tuple[str, ...]] = ("sum",)

    def _forward(self, *arguments: Any) -> Any:
        given = self._obstacle() or self._read(*arguments)
        if isinstance(given, Obstacle):
            return self._fall_back(given, *arguments)
        obstacles.note(self, None)
        return self._run(given, *arguments)

    def _read(self, *arguments: Any) -> Any:
        """From the arguments of `forward`: an `Obstacle`, or what `_run` takes before them."""
        raise NotImplementedError

    def _run(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def _obstacle(self) -> Obstacle | None:
        if torch.compiler.is_compiling():
            return obstacles.TRANSFORMED
        if (obstacle := self._obstacle_to_forward()) is not None:
            return obstacle
        with without_default_device():
            if is_intercepted():
                return obstacles.TRANSFORMED
        if REDUCTIONS.get(type(self.aggr_module)) not in self._reductions:
            return obstacles.ATTENTION_AGGREGATION
        if self.decomposed_layers != 1:
            return obstacles.DECOMPOSED
        if self.flow != "source_to_target":
            return obstacles.TYPED_EDGES
        reduce = self._reduction()
        return reduce if isinstance(reduce, Obstacle) else None


class Batch(NamedTuple):
    """The node types that get an output come first, and the edge types in the order of those."""

    node_types: list[str]
    xs: list[Tensor]
    edge_types: list[EdgeType]
    graph: FlatGraph

    def first_relations(self) -> list[int]:
        """The offsets of each output's edge types."""
        into = self.graph.schema.destinations
        return [bisect_left(into, output) for output in range(len(self.graph.output_rows) + 1)]

    def plan(self, *tables: Sequence[int]) -> tuple[PairIndex, Sequence[Tensor]]:
        """With the `tables` on the device."""
        lists, *uploaded = upload([self.graph.table(), *tables], self.xs[0])
        return self.graph.plan(lists, self.xs[0], True, lambda: None)[0], uploaded


def read_batch(
    op: str,
    outputs: list[str],
    others: list[str],
    x_dict: Mapping[str, Any],
    edge_index_dict: Mapping[EdgeType, Any],
) -> Batch | Obstacle:
    """An edge type must lead from `outputs` or `others` to `outputs`."""
    numbers = {name: number for number, name in enumerate(outputs + others)}
    if not edge_index_dict or not all(
        each[0] in numbers and each[-1] in numbers for each in edge_index_dict
    ):
        return obstacles.MISSING_TYPES
    xs = [x_dict[name] for name in numbers]
    if not (all(map(is_matrix, xs)) and are_plain(xs)):
        return obstacles.FEATURES
    if len({x.device for x in xs}) > 1:
        return obstacles.SIZES
    edge_types = sorted(edge_index_dict, key=lambda each: numbers[each[-1]])
    edges: list[Any] = [read_edges(op, each, edge_index_dict[each], xs[0]) for each in edge_types]
    if any(each is None for each in edges):
        return obstacles.TYPED_EDGES
    sources, destinations = ([numbers[each[end]] for each in edge_types] for end in (0, -1))
    rows = [x.shape[0] for x in xs]
    graph = FlatGraph(
        Schema(op, edge_types, sources, destinations), rows, rows[: len(outputs)], edges
    )
    return Batch(list(numbers), xs, edge_types, graph)


def read_edges(op: str, edge_type: EdgeType | None, graph: Any, like: Tensor) -> Tensor | None:
    """None unless it is an `edge_index` on the device of `like`."""
    graph = graph.as_tensor() if type(graph) is EdgeIndex else graph
    if type(graph) is not Tensor or graph.layout is not torch.strided:
        return None
    check_edge_index(op, edge_type, graph)
    return graph if graph.dtype in ID_DTYPES and graph.device == like.device else None


def checked_parameters(op: str, name: str, linear: Any, x: Tensor) -> tuple[Tensor, Any] | None:
    """As `_dense.parameters_of`, for the layer that takes the features of a node type."""
    found = _dense.parameters_of(linear, x)
    if found is not None and found[0].shape[1] != x.shape[1]:
        raise RuntimeError(
            f"{op}: the nodes of {name!r} must have {found[0].shape[1]} features, but they have "
            f"shape {list(x.shape)}"
        )
    return found
