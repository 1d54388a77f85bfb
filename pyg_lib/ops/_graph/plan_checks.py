"""Checks the vectors of a plan that was stored, or handed to a registered op.

A plan that this process made needs none of it.
"""

import torch
from torch import Tensor

from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import Sizes, check_offsets, check_range, shape_of

Vectors = dict[str, Tensor]

TYPE_VECTORS, PAIR_VECTORS = ("ptr", "order"), PairIndex._fields
EDGE_VECTORS = PAIR_VECTORS[: len(SortedEdges._fields)]
"""Those of `SortedEdges`. Without relations, each destination is a pair."""

# The length of each vector, and what its entries point at.
AXES = {
    "ptr": ("types + 1", "rows"),
    "order": ("rows", "rows"),
    "edge_order": ("edges", "edges"),
    "pair_ptr": ("pairs + 1", "edges"),
    "source": ("edges", "sources"),
    "pair": ("edges", "pairs"),
    "source_ptr": ("sources + 1", "edges"),
    "source_order": ("edges", "edges"),
    "source_pair": ("edges", "pairs"),
    "relation_ptr": ("relations + 1", "pairs"),
    "destination": ("pairs", "destinations"),
    "destination_ptr": ("destinations + 1", "pairs"),
    "destination_order": ("pairs", "pairs"),
}


def name_vectors(op: str, names: tuple[str, ...], tensors: object) -> Vectors:
    """Contiguous, after all checks that need none of their values."""
    if not isinstance(tensors, list) or len(tensors) != len(names):
        raise RuntimeError(f"{op}: 'plan' is damaged: it holds no list of {len(names)} vectors")
    sizes = Sizes(op)
    for name, vector in zip(names, tensors, strict=True):
        shape_of(op, f"plan.{name}", vector)
        sizes.bind_index(f"plan.{name}", vector, AXES[name][0], f"plan.{names[0]}", tensors[0])
        if name.endswith("ptr") and vector.shape[0] == 0:
            raise RuntimeError(f"{op}: 'plan.{name}' is damaged: it holds no offset")
    return {name: vector.contiguous() for name, vector in zip(names, tensors, strict=True)}


def check_bounds(op: str, vectors: Vectors) -> None:
    """That offsets cover all entries in order, and the others name one. Synchronises a GPU."""
    by_length = {AXES[name][0]: name for name in vectors}
    for name, vector in vectors.items():
        target = AXES[name][1]
        other = by_length.get(target) or by_length[f"{target} + 1"]
        count = vectors[other].shape[0] - other.endswith("ptr")
        if name.endswith("ptr"):
            check_offsets(op, f"plan.{name}", vector, f"plan.{other}", count)
        else:
            check_range(op, f"plan.{name}", vector, count)


def check_values(op: str, vectors: Vectors) -> None:
    """That all vectors of a plan describe the same rows or graph. Synchronises a GPU."""
    check_bounds(op, vectors)
    fits = {name: _has_all(order) for name, order in vectors.items() if name.endswith("order")}
    if "pair" in vectors:
        fits |= _fits_of_edges(SortedEdges(*(vectors[name] for name in EDGE_VECTORS)))
    if "destination" in vectors:
        fits |= _fits_of_pairs(PairIndex(**vectors))
    for name, does_fit in fits.items():
        if not does_fit:
            raise RuntimeError(f"{op}: 'plan.{name}' is damaged: it does not fit the other vectors")


def _has_all(order: Tensor) -> bool:
    return bool(torch.zeros_like(order, dtype=torch.bool).scatter_(0, order.long(), True).all())


def _follows(ptr: Tensor, ids: Tensor) -> bool:
    return ids.equal(torch.repeat_interleave(ptr.diff(), output_size=len(ids)))


def _fits_of_edges(edges: SortedEdges) -> dict[str, bool]:
    return {
        "pair": _follows(edges.group_ptr, edges.group),
        "source": _follows(edges.source_ptr, edges.source.index_select(0, edges.source_order)),
        "source_pair": edges.source_group.equal(edges.group.index_select(0, edges.source_order)),
    }


def _fits_of_pairs(index: PairIndex) -> dict[str, bool]:
    keys = index.relation().long() * len(index.destination_ptr) + index.destination
    by_destination = index.destination.index_select(0, index.destination_order)
    return {
        "pair_ptr": bool(index.pair_ptr.diff().all()),
        "relation_ptr": bool((keys.diff() > 0).all()),
        "destination": _follows(index.destination_ptr, by_destination),
    }
