"""The arguments of attention, and their checks."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.checks import (
    Sizes,
    check_alike,
    check_device,
    check_floating,
    check_ids,
)
from pyg_lib._runtime.dtypes import cast, wide_dtype
from pyg_lib.ops._graph.edges import count_edges

SCORES = ("dot", "additive", "gatv2")


class Operands(NamedTuple):
    """As `graph_attention` takes them. Exported programs hold them in this order."""

    query: Tensor
    key: Tensor
    value: Tensor
    att: Tensor | None = None
    edge_key: Tensor | None = None
    edge_value: Tensor | None = None
    edge_score: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_type: Tensor | None = None

    def as_gatv2(self) -> tuple[Tensor, Tensor, Tensor]:
        """The key, the query and `att`. The additive score is that of heads of one column."""
        if self.att is not None:
            return self.key, self.query, self.att
        ones = self.key.new_ones(self.key.shape[1], 1)
        return self.key.unsqueeze(2), self.query.unsqueeze(2), ones


class Score(NamedTuple):
    kind: str
    scale: float | None
    """None for 1."""
    slope: float


def prepare(op: str, given: Operands, graph: Sequence[Tensor], score: str) -> Operands:
    """Checked, and in their dtypes: rows in that of autocast, and single numbers in that of sums.

    `graph` holds an `edge_index`, or the vectors of a plan.
    """
    _check_shapes(op, given, graph, score)
    present = {name: each for name, each in given._asdict().items() if each is not None}
    rows = ["value", "edge_value"] + ["query", "key", "edge_key"] * (score != "additive")
    casts: dict[int, Tensor] = {}  # The key is often the value.
    for name, tensor in present.items():
        check_device(op, name, tensor, "value", given.value)
        if name != "edge_type":
            check_floating(op, name, tensor)
        if name in rows and id(tensor) not in casts:
            (casts[id(tensor)],) = autocast_all((tensor,))
    value = casts[id(given.value)]
    for name, tensor in present.items():
        if name in rows:
            present[name] = casts[id(tensor)]
            check_alike(op, name, present[name], "value", value)
        elif name != "edge_type":
            present[name] = cast(tensor, wide_dtype(value.dtype))
    return Operands(**present)


def _check_shapes(op: str, given: Operands, graph: Sequence[Tensor], score: str) -> None:
    if score not in SCORES:
        raise ValueError(f"{op}: 'score' must be one of {SCORES}, but it is {score!r}")
    if (given.att is None) == (score == "gatv2"):
        wanted = "a tensor" if given.att is None else "None"
        raise ValueError(f"{op}: 'att' must be {wanted} if 'score' is {score!r}")
    sizes = _sizes_of(op, graph)
    keys = ("heads",) if score == "additive" else ("heads", "key_width")
    values, numbers = ("heads", "value_width"), ("edges", "heads")
    shapes = (
        *(("destinations", *keys), ("sources", *keys), ("sources", *values), keys),
        *(("edges", *keys), ("edges", *values), numbers, numbers, ("edges",)),
    )
    for name, tensor, axes in zip(given._fields, given, shapes, strict=True):
        if tensor is not None:
            sizes.bind(name, tensor, axes)
    if given.edge_type is not None:
        check_ids(op, "edge_type", given.edge_type)
    check_device(op, "graph", graph[0], "value", given.value)


def _sizes_of(op: str, graph: Sequence[Tensor]) -> Sizes:
    sizes = Sizes(op)
    if len(graph) == 1:
        sizes["edges"] = count_edges(op, "graph", graph[0])
    else:
        edges = SortedEdges(*graph)
        sizes["edges"] = edges.source.shape[0]
        sizes["sources"] = edges.source_ptr.shape[0] - 1
        sizes["destinations"] = edges.group_ptr.shape[0] - 1
    return sizes
