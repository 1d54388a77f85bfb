"""The forms in which a store holds its edges: `edge_index`, or a sparse `adj_t` or `adj`."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor

NAMES = ("adj", "adj_t", "edge_index")
"""In the order in which PyG looks for them."""


def name_in(store: BaseStorage) -> str | None:
    return next((name for name in NAMES if name in store), None)


def is_sparse(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    return isinstance(value, SparseTensor)


def ends_of(name: str, edges: Any) -> tuple[Tensor, Tensor]:
    """Sources and destinations. Those of a matrix come in the order of its values."""
    if isinstance(edges, SparseTensor):
        rows, columns, _ = edges.coo()
    elif edges.layout == torch.sparse_csr:
        rows, columns = torch.repeat_interleave(edges.crow_indices().diff()), edges.col_indices()
    elif edges.layout == torch.sparse_csc:
        rows, columns = edges.row_indices(), torch.repeat_interleave(edges.ccol_indices().diff())
    elif edges.is_sparse:
        rows, columns = edges._indices()
    else:
        rows, columns = edges.as_tensor() if isinstance(edges, EdgeIndex) else edges
    return (columns, rows) if name == "adj_t" else (rows, columns)


def values_of(matrix: Any) -> Tensor | None:
    if isinstance(matrix, SparseTensor):
        return matrix.storage.value()
    return matrix._values() if matrix.is_sparse and not matrix.is_coalesced() else matrix.values()


class Matrix:
    """Makes a batch's edges into the kind of sparse matrix that the graph has."""

    def __init__(self, name: str, like: Any) -> None:
        self.name = name
        self._layout = None if isinstance(like, SparseTensor) else like.layout
        self._major = int((name == "adj_t") != (self._layout == torch.sparse_csc))

    def sort(self, edges: dict[str, Any], size: tuple[int, int]) -> list[Tensor]:
        """Puts the sampled edges in the matrix's order, and returns the new tensors."""
        major, minor = edges["edge_index"][self._major], edges["edge_index"][~self._major]
        order = (major.long() * size[~self._major] + minor).argsort(stable=True)
        names = edges.keys() & {"edge_index", "e_id", "pad_edge_mask"}
        edges.update({name: edges[name][..., order] for name in names})
        return [edges[name] for name in names]

    def of(self, edge_index: Tensor, values: Tensor | None, size: tuple[int, int]) -> Any:
        """From edges in that order. Repeated ones stay apart."""
        major, minor, count = edge_index[self._major], edge_index[~self._major], size[self._major]
        if self.name == "adj_t":
            edge_index, size = edge_index.flip(0), (size[1], size[0])
        if self._layout is None:
            row, col = edge_index.long()
            return SparseTensor(row, None, col, values, size, is_sorted=True, trust_data=True)

        values = torch.ones_like(major, dtype=torch.float32) if values is None else values
        shape = *size, *values.shape[1:]
        if self._layout == torch.sparse_coo:
            are_distinct = bool(edge_index.diff().any(0).all())
            return torch.sparse_coo_tensor(
                edge_index, values, shape, check_invariants=False, is_coalesced=are_distinct
            )
        bounds = torch.arange(count + 1, dtype=major.dtype, device=major.device)
        pointers = torch.searchsorted(major, bounds).to(major.dtype)
        return torch.sparse_compressed_tensor(
            pointers, minor, values, shape, layout=self._layout, check_invariants=False
        )
