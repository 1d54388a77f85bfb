"""Makes a sample into a `Data` or `HeteroData`.

PyG's stores take microseconds for each attribute, and a batch has hundreds. So all that they would
find out is found once, and a batch's stores are given whole dictionaries.
"""

import copy
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import E_KEYS, BaseStorage

from pyg_lib._runtime.upload import upload
from pyg_lib.loader import _adjacency as adjacency
from pyg_lib.loader._columns import Attributes, Column, Columns, StoredColumns
from pyg_lib.loader._leaves import tensors_in
from pyg_lib.loader._padding import Padding, Room
from pyg_lib.loader._placement import CPU, Placement
from pyg_lib.loader._sample import Sample, by_edge_type, by_node_type, edge_indices
from pyg_lib.loader._schema import Schema, Source
from pyg_lib.sampler._prepared import Batch

Graph: TypeAlias = Data | HeteroData

# These tell of one sample. A graph that is itself a batch must not hand them down.
_OF_A_SAMPLE = ("num_sampled_nodes", "num_sampled_edges", "pad_node_mask", "pad_edge_mask")


class Gathered(NamedTuple):
    assembler: "Assembler"
    """That began it, and has to finish it. The loader may have another by then."""
    attributes: Attributes
    ids: list[Tensor]
    """Of each node type and each edge type. For a `FeatureStore`, the nodes' on the CPU."""
    rows: list[int]
    without_ids: list[int]
    """The places of the edge types that get no attributes."""
    metadata: list[Any]
    input_id: Tensor
    """As the sampler gave it, on the CPU."""
    memory: list[Tensor]
    """A tensor in each piece of memory that all of this lies in."""


class Assembler:
    """`gather` does the device's work, on any stream. `finish` does the rest, on the model's."""

    def __init__(
        self,
        data: Source,
        schema: Schema,
        placement: Placement,
        room: Room | None,
        custom_cls: type[Graph] | None,
    ) -> None:
        self._schema, self._device = schema, placement.device or CPU
        self._padding = None if room is None else Padding(schema, room, self._device)
        self._stored = None
        if not isinstance(data, Graph):
            self._stored = StoredColumns(data[0], schema, placement.device)
            data = _skeleton(schema, custom_cls)
        self._shell = copy.copy(data)
        stores = _stores_by_place(self._shell, schema)

        numbers = {key: place for place, key in enumerate(schema.num_nodes)}
        self._ends = {
            place: (numbers[source], numbers[destination])
            for place, (source, _, destination) in enumerate(schema.edge_types, len(numbers))
        }
        self._sizes = [(place, "num_nodes") for place in numbers.values()]
        self._sizes += [(place, "num_edges") for place in self._ends]
        self._sizes = [(place, name) for place, name in self._sizes if name in stores[place]]
        self._unlisted = [place for place in self._ends if "edge_index" not in stores[place]]
        self._matrices = {
            place: adjacency.Matrix(name, stores[place][name])
            for place in self._ends
            if (name := adjacency.name_in(stores[place])) and name != "edge_index"
        }
        columns = _columns_of(data, schema)
        self._names = [(each.place, each.name) for each in columns if each.axis is not None]
        self._columns = Columns(columns, placement)

        # A template gives the attributes their order, and has those that all batches share.
        self._templates: Attributes = [
            {name: None for name in store if name not in _OF_A_SAMPLE} for store in stores
        ]
        for column in self._columns.constants:
            self._templates[column.place][column.name] = column.value
        for store in stores:
            store._mapping = {}
            vars(store).pop("_cached_attr", None)
        self._stores = stores[:-1]
        if schema.is_typed:
            vars(self._shell).update(_node_store_dict={}, _edge_store_dict={})

    def gather(self, sample: Sample) -> Gathered:
        batch = Batch(*map(self._upload, sample.batch))
        metadata = list(map(self._upload, sample.metadata))
        masks: list[Tensor] = []
        if self._padding is not None:
            batch, *masks = self._padding.apply(sample._replace(batch=batch))
        memory = tensors_in([*batch[:4], *masks, *metadata])

        rows, first_edge = batch.rows, len(batch.rows.nodes)
        ids = [*by_node_type(batch.node_ids, rows), *by_edge_type(batch.edge_ids, rows)]
        node_ids: Sequence[Tensor] = ids
        if self._schema.has_int32_ids:
            narrow: list[Any] = [None if each is None else each.int() for each in batch[:3]]
            batch = batch._replace(node_ids=narrow[0], subgraphs=narrow[1], edge_index=narrow[2])
            memory += tensors_in(narrow)
            node_ids = by_node_type(batch.node_ids, rows)

        out: Attributes = [dict(each) for each in self._templates]
        out = out if self._schema.is_typed else [out[0]] * len(out)
        nodes, edges, counts = out[:first_edge], out[first_edge:], [*rows.nodes, *rows.edges]
        _put(nodes, "n_id", node_ids)
        _put(edges, "edge_index", edge_indices(batch.edge_index, rows))
        _put(edges, "e_id", ids[first_edge:])
        if masks:
            _put(nodes, "pad_node_mask", by_node_type(masks[0], rows))
            _put(edges, "pad_edge_mask", by_edge_type(masks[1], rows))
        for place, name in self._sizes:
            out[place][name] = counts[place]
        for place, matrix in self._matrices.items():
            memory += matrix.sort(out[place], self._size(place, counts))
            ids[place] = out[place]["e_id"]
        without_ids = [first_edge + each for each in sample.without_ids]
        for place in without_ids:
            ids[place], counts[place] = ids[place][:0], 0

        # As in PyG, the graph's own ids replace those above, and give way to what follows.
        memory += self._columns.take(ids, counts, out)
        if self._stored is not None:  # Here the wait for these ids is not one for the model.
            ids = [each.cpu() for each in ids[:first_edge]]
        if batch.subgraphs is not None:
            _put(nodes, "batch", by_node_type(batch.subgraphs, rows))
        elif not self._schema.is_typed:
            out[0].pop("batch", None)
        _put(nodes, "num_sampled_nodes", batch.nodes_per_hop)
        _put(edges, "num_sampled_edges", batch.edges_per_hop)
        return Gathered(self, out, ids, counts, without_ids, metadata, sample.metadata[0], memory)

    def finish(self, gathered: Gathered) -> Graph:
        out = gathered.attributes
        self._columns.take_learnt(gathered.ids, out)
        if self._stored is not None:
            self._stored.take(gathered.ids, out)
        for place in gathered.without_ids:
            for name in {"e_id", *(name for at, name in self._names if at == place)}:
                del out[place][name]
        for place, matrix in self._matrices.items():
            values, size = out[place].get(matrix.name), self._size(place, gathered.rows)
            out[place][matrix.name] = matrix.of(out[place]["edge_index"], values, size)
        for place in self._unlisted:
            del out[place]["edge_index"]

        batch = copy.copy(self._shell)
        if not self._schema.is_typed:
            batch._store._mapping = out[0]
            return batch
        batch._global_store._mapping = out[-1]
        parent, stores = weakref.ref(batch), []
        for form, mapping in zip(self._stores, out, strict=False):
            stores.append(object.__new__(type(form)))
            vars(stores[-1]).update(vars(form), _mapping=mapping, _parent=parent)
        each = iter(stores)
        batch._node_store_dict.update(zip(self._schema.num_nodes, each, strict=False))
        batch._edge_store_dict.update(zip(self._schema.edge_types, each, strict=False))
        return batch

    def bring_back(self, batch: Graph) -> None:
        """Moves the tensors that a transform has left on the CPU."""
        shared = {id(column.value) for column in self._columns.constants}
        for store in batch.stores:
            for name, value in store._mapping.items():
                if isinstance(value, Tensor) and value.is_cpu and id(value) not in shared:
                    store._mapping[name] = self._upload(value)

    def _size(self, place: int, rows: list[int]) -> tuple[int, int]:
        source, destination = self._ends[place]
        return rows[source], rows[destination]

    def _upload(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.device == self._device:
            return value
        return upload(self._schema.op, "the batch", value, self._device)


def _put(stores: Attributes, name: str, values: Sequence[Any]) -> None:
    for store, value in zip(stores, values, strict=False):
        store[name] = value


def _columns_of(data: Graph, schema: Schema) -> list[Column]:
    data, first_edge = copy.copy(data), len(schema.num_nodes)
    stores = _stores_by_place(data, schema)
    for store, (key, count) in zip(stores[first_edge:], schema.num_edges.items(), strict=False):
        # PyG guesses it from the first of these, or else from any name with "edge" in it.
        if (name := next((each for each in store if each in E_KEYS), None)) is not None:
            _check_length(schema, key, name, store.num_edges, count)
        store["num_edges"] = count
    columns = list(_classified(data, stores, first_edge))
    node_types = list(schema.num_nodes.items())
    for place, name, value, axis in columns:
        if axis is not None and place < first_edge:
            length, (node_type, count) = (
                value.shape[axis] if axis else len(value),
                node_types[place],
            )
            _check_length(schema, node_type, name, length, count)
    return columns


def _classified(data: Graph, stores: list[BaseStorage], first_edge: int) -> Iterator[Column]:
    is_typed = isinstance(data, HeteroData)
    for place, store in enumerate(stores if is_typed else stores[:1]):
        is_global = is_typed and store is stores[-1]
        of_edges = place if is_typed else first_edge
        for name, value in store.items():
            if is_global:
                yield Column(place, name, value, None)
            elif name in (*_OF_A_SAMPLE, "num_nodes", "num_edges", "edge_index"):
                continue
            elif name in adjacency.NAMES:
                if (values := adjacency.values_of(value)) is not None:
                    yield Column(of_edges, name, values, 0)
            elif store.is_node_attr(name):
                yield Column(place, name, value, data.__cat_dim__(name, value, store))
            elif store.is_edge_attr(name):
                yield Column(of_edges, name, value, data.__cat_dim__(name, value, store))
            else:
                yield Column(place, name, value, None)


def _check_length(schema: Schema, key: Any, name: str, length: int, count: int) -> None:
    if length != count:
        raise ValueError(
            f"{schema.op}: {schema.of_type(name, key)} must have a row for each of the {count} "
            f"{'nodes' if isinstance(key, str) else 'edges'} that the loader samples from, but it "
            f"has {length}"
        )


def _stores_by_place(data: Graph, schema: Schema) -> list[BaseStorage]:
    if not schema.is_typed:
        return [data._store] * 3
    edge_stores = [data.get_edge_store(*key) for key in schema.edge_types]
    return [*map(data.get_node_store, schema.num_nodes), *edge_stores, data._global_store]


def _skeleton(schema: Schema, custom_cls: type[Graph] | None) -> Graph:
    """For a pair of stores."""
    data = (custom_cls or (HeteroData if schema.is_typed else Data))()
    stores = _stores_by_place(data, schema)
    for store, count in zip(stores, schema.num_nodes.values(), strict=False):
        store.num_nodes = count
    for store in stores[len(schema.num_nodes) : -1]:
        store.edge_index = torch.empty(2, 0, dtype=torch.int64)
    return data
