"""The scores of pairs or triples."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.autocast import autocast_all
from pyg_lib._runtime.checks import check_alike, check_count
from pyg_lib._runtime.dispatch import Operator, define_composite
from pyg_lib._runtime.dtypes import FLOATS, ID_DTYPES, cast, widened
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain, is_intercepted
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._graph.record import as_ids, read_record
from pyg_lib.ops._graph.triples import dots, sums
from pyg_lib.ops._prediction.arguments import (
    EDGES,
    check_edges,
    check_embeddings,
    check_links,
    count_rows,
)

_OP = "link_scores"


def link_scores(
    src: Tensor,
    dst: Tensor,
    edge_index: Tensor,
    relation: Tensor | None = None,
    edge_type: Tensor | None = None,
) -> Tensor:
    """The dot product of each edge's ends, or with `relation` its DistMult score.

        scores = (src[edge_index[0]] * relation[edge_type] * dst[edge_index[1]]).sum(1)

    Neither pass makes a row for each edge. It synchronises a GPU once, to raise for a bad id,
    except in a CUDA graph.

    Args:
        src: The sources' embeddings, [S, K].
        dst: The destinations' embeddings, [D, K]. It may be `src`.
        edge_index: Sources and destinations, [2, E], in any order. An edge may repeat.
        relation: The relations' embeddings, [R, K].
        edge_type: Each edge's relation, [E]. It comes with `relation`.

    Returns:
        The scores, [E].

    Raises:
        RuntimeError: If an id is out of range, or a shape, dtype or device does not fit.
        ValueError: If `relation` or `edge_type` comes without the other.

    Examples:
        >>> z, edge_index = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([[0, 1], [1, 1]])
        >>> link_scores(z, z, edge_index)
        tensor([11., 25.])
        >>> link_scores(z, z, edge_index, torch.tensor([[1.0, -1.0]]), torch.tensor([0, 0]))
        tensor([-5., -7.])
    """
    if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the test.
        if not is_intercepted():
            return _eager((edge_index, edge_type), src, dst, relation)
    return torch.ops.pyg.link_scores(src, dst, edge_index, relation, edge_type)


def _link_scores(
    src: Tensor,
    dst: Tensor,
    edge_index: Tensor,
    relation: Tensor | None = None,
    edge_type: Tensor | None = None,
) -> Tensor:
    check_embeddings(_OP, src, dst, relation)
    check_edges(_OP, EDGES, edge_index, edge_type, src, relation)
    src, dst, relation = autocast_all((src, dst, relation))
    check_alike(_OP, "dst", dst, "src", src)
    if relation is not None:
        check_alike(_OP, "relation", relation, "src", src)
    ids = _narrow(edge_index, edge_type, *count_rows(src, dst, relation))
    return cast(dots(src, dst, relation, *_three_vectors(ids)), src.dtype)


def _three_vectors(ids: Tensor) -> Arguments:
    return (*ids.unbind(), None)[:3]


class _Eager(Shortcut):
    """Its structure is `edge_index` and `edge_type`, of which it saves a checked copy."""

    refusals = ()

    def compose(self, edges: Any, src: Tensor, dst: Tensor, relation: Tensor | None) -> Tensor:
        return _link_scores(src, dst, edges[0], relation, edges[1])

    def accepts(self, edges: Any, src: Tensor, dst: Tensor, relation: Tensor | None) -> bool:
        edge_index, edge_type = edges
        if edge_index is None or not (are_plain(edges) and _are_alike(src, dst, relation)):
            return False
        count = edge_index.numel() // 2
        return (
            _are_ids(edge_index, (2, count), src)
            and (edge_type is None) == (relation is None)
            and (edge_type is None or _are_ids(edge_type, (count,), src))
        )

    def check(self, edges: Any, *matrices: Any) -> None:
        """`run` checks the ids in any case."""

    def run(self, needs: Arguments, edges: Any, *matrices: Any) -> tuple[Any, Arguments]:
        ids = _narrow.run(*edges, *count_rows(*matrices))
        scores = dots.run(*matrices, *_three_vectors(ids))
        return cast(scores, matrices[0].dtype), (*matrices, ids)

    def run_backward(
        self, needs: Arguments, edges: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        (src, dst, relation, ids), (grad,) = saved, grads
        # A hook or `.data` can change a saved tensor unnoticed. The primitives then say how.
        if not (
            _are_alike(src, dst, relation)
            and src.dtype is grad.dtype
            and src.device == ids.device == grad.device
            and ids.dtype is torch.int32
            and ids.is_contiguous()
        ):
            return self.compose_backward(needs, edges, saved, grad)
        operands = src, dst, relation, *_three_vectors(ids)
        return dots.gradients(sums.run, needs, operands, widened(grad))[:3]

    def compose_backward(
        self, needs: Arguments, edges: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        operands = *saved[:3], *_three_vectors(saved[3])
        dots.check(*operands)
        return dots.backward(needs, operands, widened(grads[0]))[:3]


def _are_alike(src: Tensor, dst: Tensor, relation: Tensor | None) -> bool:
    if src is None or dst is None or src.dim() != 2 or src.dtype not in FLOATS:
        return False
    form = src.shape[1:], src.dtype, src.device
    return (dst.shape[1:], dst.dtype, dst.device) == form and (
        relation is None or (relation.shape[1:], relation.dtype, relation.device) == form
    )


def _are_ids(ids: Tensor, shape: tuple[int, ...], like: Tensor) -> bool:
    return ids.shape == shape and ids.dtype in ID_DTYPES and ids.device == like.device


class _Narrow(Operator):
    """Checked ids in int32, [2, E] or [3, E]. Being a copy, it outlasts edits before backward."""

    waits_for_gpu = True

    def check(self, *arguments: Any) -> None:
        """`link_scores` has done so."""

    def check_registered(self, edge_index: Tensor, edge_type: Tensor | None, *counts: int) -> None:
        check_edges(_OP, EDGES, edge_index, edge_type, edge_index, edge_type)

    def run(self, edge_index: Tensor, edge_type: Tensor | None, *counts: Any) -> Tensor:
        for count in min(counts), max(edge_index.shape[1], *counts):
            check_count(_OP, "the number of rows and of edges", count, is_final=True)
        refuse = partial(check_links, _OP, EDGES, edge_index, edge_type, counts)
        if 0 in counts:
            refuse()
        types = None if edge_type is None else as_ids(edge_type)
        ids, record = kernels_for(edge_index).triples.narrow_ids(as_ids(edge_index), types, counts)
        read_record(_OP, record, refuse)
        return ids

    def allocate(self, edge_index: Tensor, edge_type: Tensor | None, *counts: int) -> Tensor:
        shape = 2 + (edge_type is not None), edge_index.shape[1]
        return edge_index.new_empty(shape, dtype=torch.int32)


_narrow = _Narrow(
    "_link_ids(Tensor edge_index, Tensor? edge_type, SymInt num_src, SymInt num_dst, "
    "SymInt num_relations) -> Tensor"
)
_narrow.batch_with(vmap.one_by_one)
_eager = _Eager(_OP)
define_composite(
    "link_scores(Tensor src, Tensor dst, Tensor edge_index, Tensor? relation=None, "
    "Tensor? edge_type=None) -> Tensor",
    _link_scores,
)
