"""Link prediction on a knowledge graph. Scores are timed forward and backward."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from harness.op_case import OpCase, both_passes
from torch import Tensor

from cases import layers as layer_cases
from pyg_lib import ops

WIDTHS = {"cuda": (128, 500), "cpu": (128,)}
QUERIES = {"cuda": 76_002, "cpu": 2_000}  # The first are FB15k-237's held-out heads and tails.


def cases(device: torch.device, edges: Path | None) -> Iterator[OpCase]:
    graph = layer_cases.knowledge_graph(edges)
    order = torch.randperm(len(graph.edge_type))
    edge_index, edge_type = graph.edge_index[:, order].to(device), graph.edge_type[order].to(device)
    for width in WIDTHS[device.type]:
        z, relation = (
            torch.randn(rows, width, device=device, requires_grad=True)
            for rows in (graph.nodes, graph.relations)
        )
        for kind, typed in ("pairs", ()), ("triples", (relation, edge_type)):
            arguments, leaves = (z, z, edge_index, *typed), (z, *typed[:1])
            yield OpCase(
                f"link_scores, {len(edge_type):,} {kind}, width {width}",
                both_passes(partial(ops.link_scores, *arguments), leaves),
                {"index_select": both_passes(partial(_scores, *arguments), leaves)},
            )

    asked, types = edge_index[:, : QUERIES[device.type]], edge_type[: QUERIES[device.type]]
    known = edge_index, edge_type
    sizes = f"{len(types):,} queries, width {width}"
    batches = partial(_masked_scores, z.detach(), asked[0], relation.detach(), types, *known)
    yield OpCase(
        f"link_ranks, {sizes}",
        partial(ops.link_ranks, z, z, asked, relation, types, *known),
        {"mm in batches": lambda: torch.cat([_ranks(*each, asked[1]) for each in batches()])},
    )
    yield OpCase(
        f"top_links, 10 for {sizes}",
        lambda: ops.top_links(z, z, asked[0], 10, relation, types, *known)[0],
        {"mm in batches": lambda: torch.cat([masked.topk(10)[0] for _, masked, _ in batches()])},
    )


def _scores(
    src: Tensor,
    dst: Tensor,
    edge_index: Tensor,
    relation: Tensor | None = None,
    edge_type: Tensor | None = None,
) -> Tensor:
    rows = src.index_select(0, edge_index[0])
    if relation is not None and edge_type is not None:
        rows = rows * relation.index_select(0, edge_type)
    return (rows * dst.index_select(0, edge_index[1])).sum(1)


def _masked_scores(
    z: Tensor, source: Tensor, relation: Tensor, types: Tensor, known: Tensor, known_type: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """All scores of some queries, the same without the known links, and those queries."""
    keys = known_type * len(z) + known[0]
    for some in torch.arange(len(source), device=z.device).split(1024):
        scores = (z[source[some]] * relation[types[some]]) @ z.T
        wanted, row = (types[some] * len(z) + source[some]).unique(return_inverse=True)
        place = torch.searchsorted(wanted, keys).clamp(max=len(wanted) - 1)
        is_wanted, mask = wanted[place] == keys, z.new_zeros(len(wanted), len(z), dtype=torch.bool)
        mask[place[is_wanted], known[1, is_wanted]] = True
        yield scores, scores.masked_fill(mask[row], -torch.inf), some


def _ranks(scores: Tensor, masked: Tensor, some: Tensor, destination: Tensor) -> Tensor:
    own = scores.gather(1, destination[some, None])
    return 1 + (masked > own).sum(1).double() + (masked == own).sum(1) / 2
