"""Ranks the destinations of links, and finds the best ones, with known links left out."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import check_count, check_ids, check_range
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import Operator
from pyg_lib._runtime.modes import is_capturing
from pyg_lib.ops._prediction.arguments import (
    EDGES,
    check_edges,
    check_embeddings,
    check_links,
    check_types,
    count_rows,
)
from pyg_lib.ops._prediction.candidates import score_batches, score_dtype

_EXCLUDED = "exclude", "exclude_type"
_EXACT_IN_FLOAT32 = 1 << 24


def link_ranks(
    src: Tensor,
    dst: Tensor,
    edge_index: Tensor,
    relation: Tensor | None = None,
    edge_type: Tensor | None = None,
    exclude: Tensor | None = None,
    exclude_type: Tensor | None = None,
) -> Tensor:
    """The rank of each edge's destination among all destinations, by their `link_scores`.

        rank = 1 + (rivals that score higher) + (rivals that score the same) / 2

    A rival that scores NaN counts as higher, and an edge that scores NaN comes last. To rank the
    sources, swap `src` and `dst`, and flip `edge_index` and `exclude`. Synchronises a GPU.

    Args:
        src: As for `link_scores`.
        dst: As for `link_scores`.
        edge_index: The edges to rank, [2, E].
        relation: As for `link_scores`.
        edge_type: As for `link_scores`.
        exclude: Known edges, [2, X]. Their destinations are no rivals for an edge of the same
            source and relation. They may repeat, and may hold the ranked edges.
        exclude_type: Their relations, [X]. It comes with `exclude` and `relation`.

    Returns:
        The ranks in float64, [E]. The best is 1.

    Raises:
        RuntimeError: As for `link_scores`.
        ValueError: If an argument lacks one that it comes with.

    Examples:
        >>> src, dst = torch.ones(1, 1), torch.tensor([[3.0], [2.0], [2.0]])
        >>> edge_index, known = torch.tensor([[0], [1]]), torch.tensor([[0], [0]])
        >>> link_ranks(src, dst, edge_index).tolist()
        [2.5]
        >>> link_ranks(src, dst, edge_index, exclude=known).tolist()
        [1.5]
    """
    if not torch.jit.is_scripting():
        return _ranks(*_detached(src, dst, edge_index, relation), edge_type, exclude, exclude_type)
    return torch.ops.pyg._link_ranks(
        src, dst, edge_index, relation, edge_type, exclude, exclude_type
    ).detach()


def top_links(
    src: Tensor,
    dst: Tensor,
    source: Tensor,
    k: int,
    relation: Tensor | None = None,
    edge_type: Tensor | None = None,
    exclude: Tensor | None = None,
    exclude_type: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For each source, the `k` destinations with the highest `link_scores`, best first.

    Among equal scores the lower id comes first. Synchronises a GPU.

    Args:
        src: As for `link_scores`.
        dst: As for `link_scores`.
        source: The sources to find destinations for, [Q].
        k: How many to find for each.
        relation: As for `link_scores`.
        edge_type: The relation to find them under, [Q]. It comes with `relation`.
        exclude: Known edges, which are never returned, [2, X]. They may repeat.
        exclude_type: Their relations, [X]. It comes with `exclude` and `relation`.

    Returns:
        The scores, in float32 or float64 and without a gradient, and the destinations, both [Q, k].
        One that scores NaN or -inf is never returned. Places that stay empty hold -inf and -1.

    Raises:
        RuntimeError: As for `link_scores`, and for a negative `k`.
        ValueError: If an argument lacks one that it comes with.

    Examples:
        >>> src, dst = torch.ones(1, 1), torch.tensor([[3.0], [1.0], [2.0]])
        >>> top_links(src, dst, torch.tensor([0]), k=3, exclude=torch.tensor([[0], [0]]))
        (tensor([[2., 1., -inf]]), tensor([[ 2,  1, -1]]))
    """
    if not torch.jit.is_scripting():
        given = *_detached(src, dst, source, relation), edge_type, exclude, exclude_type
        return _top(*given, as_count("top_links", "k", k))
    scores, found = torch.ops.pyg._top_links(
        src, dst, source, relation, edge_type, exclude, exclude_type, k
    )
    return scores.detach(), found


def _detached(*arguments: Any) -> list[Any]:
    return [each.detach() if isinstance(each, Tensor) else each for each in arguments]


class _Ranking(Operator):
    """Takes `src`, `dst`, the queries, `relation`, `edge_type`, `exclude` and `exclude_type`."""

    waits_for_gpu = True

    def __init__(self, name: str, queries: str, rest: str) -> None:
        super().__init__(
            f"_{name}(Tensor src, Tensor dst, Tensor {queries}, Tensor? relation, "
            f"Tensor? edge_type, Tensor? exclude, Tensor? exclude_type{rest}"
        )
        self.public_name = name
        self.batch_with(vmap.one_by_one)

    def check(self, *arguments: Any) -> None:
        op, (src, dst, _, relation, _, exclude, exclude_type) = self.public_name, arguments[:7]
        check_embeddings(op, src, dst, relation)
        if exclude is not None:
            check_edges(op, _EXCLUDED, exclude, exclude_type, src, relation)
        elif exclude_type is not None:
            raise ValueError(f"{op}: 'exclude' must be given with 'exclude_type', but it is None")

    def prepare(self, *arguments: Any) -> Any:
        op, (src, dst, _, relation, _, exclude, exclude_type) = self.public_name, arguments[:7]
        if is_capturing(src):
            raise RuntimeError(f"{op}: a CUDA graph cannot capture it, since it waits for the GPU")
        counts = count_rows(src, dst, relation)
        check_count(op, "the number of rows", max(counts), is_final=True)
        if exclude is not None:
            check_links(op, _EXCLUDED, exclude, exclude_type, counts)
        return arguments


class _Ranks(_Ranking):
    def check(self, *arguments: Any) -> None:
        super().check(*arguments)
        src, _, edge_index, relation, edge_type, *_ = arguments
        check_edges(self.public_name, EDGES, edge_index, edge_type, src, relation)

    def run(self, *arguments: Any) -> Tensor:
        src, dst, edge_index, relation, edge_type, *_ = arguments
        check_links(self.public_name, EDGES, edge_index, edge_type, count_rows(src, dst, relation))
        source, destination = edge_index.long()
        ranks = self.allocate(*arguments)
        spare = src.new_empty(0, dtype=score_dtype(src, dst, relation))
        for some, scores, excluded in score_batches(src, dst, source, *arguments[3:]):
            own = destination[None, some]
            score = scores.gather(0, own)
            # A win counts in both, and a draw in one. As floats they need no cast to be summed.
            wins = _count(torch.lt(scores, score, out=spare.resize_as_(scores)), own, excluded)
            ranks[some] = wins.double() + _count(scores.le_(score), own, excluded)
        return len(dst) + 1 - ranks / 2

    def allocate(self, src: Tensor, dst: Tensor, edge_index: Tensor, *_: Any) -> Tensor:
        return src.new_empty(edge_index.shape[1], dtype=torch.float64)


class _Top(_Ranking):
    def check(self, *arguments: Any) -> None:
        super().check(*arguments)
        op, (src, _, source, relation, edge_type, *_, k) = self.public_name, arguments
        check_ids(op, "source", source, ("queries",))
        check_types(op, ("source", "edge_type"), source, edge_type, src, relation)
        check_count(op, "k", k)

    def run(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        src, dst, source, relation, edge_type, *_, k = arguments
        check_range(self.public_name, "source", source, len(src))
        if edge_type is not None:
            check_range(self.public_name, "edge_type", edge_type, len(relation))
        best, found = self.allocate(*arguments)
        best.fill_(-torch.inf)
        for some, scores, excluded in score_batches(*arguments[:-1]):
            scores.nan_to_num_(-torch.inf, torch.inf, -torch.inf)
            scores.view(-1).index_fill_(0, excluded, -torch.inf)
            best[some, : len(dst)], found[some, : len(dst)] = _highest(scores.T, k)
        return best, found.masked_fill_(best == -torch.inf, -1)

    def allocate(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        src, dst, source, relation, *_, k = arguments
        best = src.new_empty(source.shape[0], k, dtype=score_dtype(src, dst, relation))
        return best, torch.empty_like(best, dtype=torch.int64)


def _count(is_beaten: Tensor, own: Tensor, excluded: Tensor) -> Tensor:
    """The ones in each column. All that is no rival counts as beaten."""
    is_beaten.scatter_(0, own, 1).view(-1).index_fill_(0, excluded, 1)
    return is_beaten.sum(0, dtype=torch.float64 if len(is_beaten) > _EXACT_IN_FLOAT32 else None)


def _highest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` breaks ties in no set way, so the rows that have one are sorted."""
    shortlist = _shortlist(scores, k + 1)
    best, places = scores.gather(1, shortlist).topk(min(k + 1, scores.shape[1]))
    found = shortlist.gather(1, places)
    has_tie = ((best[:, 1:] == best[:, :-1]) & (best[:, 1:] > -torch.inf)).any(1)
    if len(tied := has_tie.nonzero()[:, 0]):
        found[tied] = scores[tied].argsort(descending=True, stable=True)[:, : k + 1]
    return best[:, :k], found[:, :k]


def _shortlist(scores: Tensor, k: int) -> Tensor:
    """Columns that hold each row's `k` highest values, found in one pass over the scores.

    They are those of the `k` blocks with the highest maxima, and those after the last whole block.
    """
    rows, columns = scores.shape
    side = max(math.isqrt(columns // k), 1)
    blocks, ids = columns // side, torch.arange(columns, device=scores.device)
    maxima = scores.T[: blocks * side].view(blocks, side, rows).amax(1).T
    chosen = maxima.topk(min(k, blocks), sorted=False).indices
    inside = ids[:side].add(chosen[..., None], alpha=side).flatten(1)
    return torch.cat([inside, ids[blocks * side :].expand(rows, -1)], 1)


_ranks = _Ranks("link_ranks", "edge_index", ") -> Tensor")
_top = _Top("top_links", "source", ", SymInt k) -> (Tensor, Tensor)")
