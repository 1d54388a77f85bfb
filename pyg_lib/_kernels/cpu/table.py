"""Hash tables on the CPU."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference import table as reference


def build(keys: Tensor) -> tuple[Tensor, int | None]:
    table = keys.new_empty(2 * (2 * len(keys) + 1), dtype=torch.int64)
    repeat = loader.load("cpu").build_table(keys, table)
    return table, int(keys[repeat]) if repeat >= 0 else None


def search(table: Tensor, query: Tensor) -> Tensor:
    if table.dim() == 2:
        return reference.search(table, query)
    out = table.new_empty(query.shape)
    loader.load("cpu").search_table(table, query, out, torch.get_num_threads())
    return out
