"""Looks into attributes that are more than one dense tensor."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_HOLDERS = ("torch_frame.data", "torch_sparse")
_SPARSE_PARTS = {
    torch.sparse_coo: (Tensor._indices, Tensor._values),
    torch.sparse_csr: (Tensor.crow_indices, Tensor.col_indices, Tensor.values),
    torch.sparse_csc: (Tensor.ccol_indices, Tensor.row_indices, Tensor.values),
}


def leaves_in(values: Iterable[Any]) -> list[Any]:
    """Opens containers, sparse matrices and `TensorFrame`s, down to dense tensors and the rest."""
    leaves = []
    for value in values:
        if isinstance(value, Tensor):
            if parts := _SPARSE_PARTS.get(value.layout):
                leaves += [part(value) for part in parts]
            else:
                leaves.append(value)
        elif isinstance(value, dict):
            leaves += leaves_in(value.values())
        elif isinstance(value, list | tuple):
            leaves += leaves_in(value)
        elif type(value).__module__.startswith(_HOLDERS):
            leaves += leaves_in(vars(value).values())
        else:
            leaves.append(value)
    return leaves


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves_in(values) if isinstance(leaf, Tensor)]
