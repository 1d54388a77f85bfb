"""Tables of keys by binary search."""

import torch
from torch import Tensor


def build(keys: Tensor) -> tuple[Tensor, int | None]:
    table = torch.stack(keys.long().sort())
    repeats = table[0, 1:][table[0, 1:] == table[0, :-1]]
    return table, int(repeats[0]) if len(repeats) > 0 else None


def search(table: Tensor, query: Tensor) -> Tensor:
    keys, positions = table if table.dim() == 2 else _sorted_slots(table)
    query = query.long().contiguous()
    if len(keys) == 0:
        return torch.full_like(query, -1)
    at = torch.searchsorted(keys, query).clamp_(max=len(keys) - 1)
    return positions[at].masked_fill_(keys[at] != query, -1)


def _sorted_slots(hashed: Tensor) -> tuple[Tensor, Tensor]:
    slots = hashed.view(-1, 2)
    slots = slots[slots[:, 1] > 0]
    keys, order = slots[:, 0].sort()
    return keys, slots[order, 1] - 1
