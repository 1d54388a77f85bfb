"""Reuses a plan for as long as the edges are those that it was made from.

The edges' values are compared. Identity and version counters would miss an edit through `.data` or
NumPy, and inference tensors have no counter.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib._runtime.modes import is_capturing
from pyg_lib.ops._graph.pairs import FindPairs, sorted_ids
from pyg_lib.ops._graph.plan_checks import PAIR_VECTORS, name_vectors
from pyg_lib.ops.plans import RelationPlan

# A CUDA graph holds only the addresses of what it reads, and may outlast any owner of the plan.
_captured: dict[int, list[Tensor]] = {}


def replan(
    known: RelationPlan,
    edge_index: Tensor,
    edge_type: Tensor,
    num_relations: int,
    size: tuple[int, int],
) -> RelationPlan:
    """The plan of this graph, which needs no sorting if `known` is that plan."""
    counts = num_relations, size[0], size[1]
    if not torch.jit.is_scripting():
        return RelationPlan._of(_replan(edge_index, edge_type, *counts, known._tensors))
    # TorchScript cannot make a plan of given vectors.
    if torch.ops.pyg._is_plan_of(known._tensors, edge_index, edge_type, *counts):
        return known
    return RelationPlan(edge_index, edge_type, num_relations, size)


class _Replan(FindPairs):
    """Takes the known vectors last."""

    def check(self, *arguments: Any) -> None:
        super().check(*arguments[:-1])

    def check_registered(self, *arguments: Any) -> None:
        name_vectors("RelationPlan", PAIR_VECTORS, arguments[-1])
        self.check(*arguments)

    def run(self, *arguments: Any) -> list[Tensor]:
        *graph, known = arguments
        return known if _is_plan_of(known, *graph) else super().run(*graph)

    def allocate(self, *arguments: Any) -> list[Tensor]:
        return super().allocate(*arguments[:-1])

    def _run_registered(self, *arguments: Any) -> list[Tensor]:
        known, vectors = arguments[-1], super()._run_registered(*arguments)
        # A registered op must not return its arguments.
        return [vector.clone() for vector in vectors] if vectors is known else vectors


def _is_plan_of(known: list[Tensor], edge_index: Tensor, edge_type: Tensor, *counts: int) -> bool:
    """Synchronises a GPU. A CUDA graph cannot, so there other edges trip a device assertion."""
    index = PairIndex(*known)
    offsets = index.relation_ptr, index.source_ptr, index.destination_ptr
    if (
        index.source.device != edge_type.device
        or index.source.shape != edge_type.shape
        or tuple(ptr.shape[0] - 1 for ptr in offsets) != counts
    ):
        return False
    given = torch.stack([ids.index_select(0, index.edge_order) for ids in (*edge_index, edge_type)])
    is_same = (given == sorted_ids(known)).all()
    if is_capturing(is_same):
        _captured[index.source.data_ptr()] = known
        torch._assert_async(is_same, "RelationPlan: the edges changed after the capture")
        return True
    return bool(is_same)


def _is_plan_of_registered(known: list[Tensor], *graph: Any) -> bool:
    _replan.check_registered(*graph, known)
    return _is_plan_of(known, *graph)


_GRAPH = "Tensor edge_index, Tensor edge_type, SymInt num_relations, SymInt num_src, SymInt num_dst"
_replan = _Replan(f"_replan({_GRAPH}, Tensor[] known) -> Tensor[]")
define_opaque(f"_is_plan_of(Tensor[] known, {_GRAPH}) -> bool", _is_plan_of_registered)
