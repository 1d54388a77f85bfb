"""Scores all destinations for a few queries at a time. A query is a source and a relation."""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.dtypes import wide_dtype

_BATCH_SCORES = 1 << 23
# Fewer queries would not repay a pass over the destinations. More would go to BLAS on a CPU.
_FEWEST_QUERIES, _MOST_QUERIES = 32, 256


class Batch(NamedTuple):
    queries: slice
    scores: Tensor
    """[destinations, queries]"""
    excluded: Tensor
    """Places in the flattened `scores`."""


def score_dtype(*embeddings: Tensor | None) -> torch.dtype:
    """In 16 bits, many scores would tie by their rounding alone."""
    dtypes = (wide_dtype(matrix.dtype) for matrix in embeddings if matrix is not None)
    return functools.reduce(torch.promote_types, dtypes)


def score_batches(
    src: Tensor,
    dst: Tensor,
    source: Tensor,
    relation: Tensor | None,
    edge_type: Tensor | None,
    exclude: Tensor | None,
    exclude_type: Tensor | None,
) -> Iterator[Batch]:
    """For valid ids. Our product adds in one order for all rows, as BLAS need not: so equal
    destinations tie exactly."""
    kernels, dtype, nodes = kernels_for(dst), score_dtype(src, dst, relation), len(dst)
    dst, ptr = dst.to(dtype).contiguous(), kernels.planner.constants([0, nodes], dst)
    if exclude is None:
        exclude, exclude_type = source.new_empty(2, 0), None
    keys, excluded = _distinct(_keys(exclude[0], exclude_type, len(src)), exclude[1], nodes)
    wanted = _keys(source, edge_type, len(src))
    stops = torch.searchsorted(keys, wanted, right=True)
    counts = stops - torch.searchsorted(keys, wanted)
    # With the queries' exclusions end to end, where each one's begin and how far off its keys lie.
    bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    shifts = stops - bounds[1:]

    size = min(max(_BATCH_SCORES // max(nodes, 1), _FEWEST_QUERIES), _MOST_QUERIES)
    spans = pairwise(torch.cat([bounds[:-1:size], bounds[-1:]]).tolist())  # One wait for all.
    for first, (begin, end) in zip(range(0, len(source), size), spans, strict=True):
        some = slice(first, first + size)
        queries = src[source[some].long()].to(dtype)
        if relation is not None and edge_type is not None:
            queries *= relation[edge_type[some].long()]
        query = torch.repeat_interleave(counts[some], output_size=end - begin)
        entry = torch.arange(begin, end, device=query.device) + shifts[some][query]
        scores = kernels.matmul.segment_matmul(dst, ptr, queries.T.contiguous()[None], None)
        yield Batch(some, scores, query.add(excluded[entry], alpha=len(queries)))


def _keys(source: Tensor, types: Tensor | None, sources: int) -> Tensor:
    """One number for each query."""
    return source.long().contiguous() if types is None else types.long() * sources + source


def _distinct(keys: Tensor, destination: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """Sorted by key. The keys are renumbered first, or the product could overflow."""
    keys, number = keys.unique(return_inverse=True)
    links = (number * nodes + destination).unique()
    return keys[links // nodes], links % nodes
