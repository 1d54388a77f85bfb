"""A sample before its attributes are gathered, and the same in the form of PyG's samplers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from pyg_lib.loader._schema import PLAIN_EDGES, PLAIN_NODES, Schema
from pyg_lib.sampler._prepared import Batch, Rows

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput
_FIELDS = ("node", "batch", "num_sampled_nodes"), ("row", "col", "edge", "num_sampled_edges")


class Sample(NamedTuple):
    batch: Batch
    """Its counts per hop are empty lists if they are not known."""
    real: Rows
    """Without the padding."""
    metadata: Any
    """About the seeds, as PyG's samplers give it."""
    without_ids: tuple[int, ...] = ()
    """The edge types whose edges are no longer those of the graph. Their ids are 0."""


def by_node_type(values: Tensor, rows: Rows) -> Sequence[Tensor]:
    return values.unsafe_split_with_sizes(rows.nodes)


def by_edge_type(values: Tensor, rows: Rows) -> Sequence[Tensor]:
    return values.unsafe_split_with_sizes(rows.edges)


def edge_indices(edge_index: Tensor, rows: Rows) -> list[Tensor]:
    parts = edge_index.unsafe_split_with_sizes([2 * count for count in rows.edges])
    return [part.view(2, count) for part, count in zip(parts, rows.edges, strict=True)]


def to_output(sample: Sample, schema: Schema) -> Output:
    batch, rows = sample.batch, sample.batch.rows
    edges = edge_indices(batch.edge_index, rows)
    of_nodes = (
        by_node_type(batch.node_ids, rows),
        () if batch.subgraphs is None else by_node_type(batch.subgraphs, rows),
        batch.nodes_per_hop,
    )
    of_edges = (
        [each[0] for each in edges],
        [each[1] for each in edges],
        by_edge_type(batch.edge_ids, rows),
        batch.edges_per_hop,
    )
    fields: dict[str, Any] = {}
    types: tuple[Any, ...] = schema.num_nodes, schema.edge_types
    for names, keys, columns in zip(_FIELDS, types, (of_nodes, of_edges), strict=True):
        for name, column in zip(names, columns, strict=True):
            if column or not keys:
                fields[name] = (
                    dict(zip(keys, column, strict=True)) if schema.is_typed else column[0]
                )
    kind = HeteroSamplerOutput if schema.is_typed else SamplerOutput
    return kind(**fields, metadata=sample.metadata)


def from_output(output: Output, schema: Schema, permutation: Any) -> Sample:
    """`permutation` is the sampler's, from its numbers of the edges to the graph's."""

    def typed(value: Any, key: Any) -> dict[Any, Any]:
        return {} if value is None else value if schema.is_typed else {key: value}

    node, batch, nodes_per_hop = (typed(getattr(output, each), PLAIN_NODES) for each in _FIELDS[0])
    row, col, edge, edges_per_hop = (
        typed(getattr(output, each), PLAIN_EDGES) for each in _FIELDS[1]
    )
    order, none = typed(permutation, PLAIN_EDGES), next(iter(node.values()))[:0].long()

    def joined(values: dict[Any, Tensor], keys: Any) -> Tensor:
        return torch.cat([none, *(values.get(key, none) for key in keys)])

    def counts(per_hop: dict[Any, list[int]], keys: Any) -> list[list[int]]:
        hops = len(next(iter(per_hop.values()), ()))
        return [per_hop.get(key, [0] * hops) for key in keys if per_hop]

    ids = {
        key: edge[key] if order.get(key) is None else order[key][edge[key].long()]
        for key in row
        if edge.get(key) is not None
    }
    without_ids = {key: none.new_zeros(len(row[key])) for key in row if key not in ids}
    node_types, edge_types = schema.num_nodes, schema.edge_types
    rows = Rows(
        [len(node.get(key, none)) for key in node_types],
        [len(row.get(key, none)) for key in edge_types],
    )
    edge_index = {key: torch.cat([row[key], col[key]]) for key in row}
    flat = Batch(
        joined(node, node_types), joined(batch, node_types) if batch else None,
        joined(edge_index, edge_types), joined(ids | without_ids, edge_types), rows,
        counts(nodes_per_hop, node_types), counts(edges_per_hop, edge_types),
    )  # fmt: skip
    return Sample(flat, rows, output.metadata, tuple(map(edge_types.index, without_ids)))
