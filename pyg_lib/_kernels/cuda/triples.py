"""Checks the ids of pairs or triples on the GPU, without waiting for it."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader


def narrow_ids(
    edge_index: Tensor, edge_type: Tensor | None, counts: tuple[int, int, int]
) -> tuple[Tensor, Tensor]:
    record = edge_index.new_empty(2, dtype=torch.int32)
    ids = record.new_empty(2 if edge_type is None else 3, edge_index.shape[1])
    loader.load("cuda").narrow_ids(edge_index, edge_type, *counts, ids, record)
    return ids, record
