"""The reductions as plain Python loops over the elements."""

import itertools
import math

import torch


def slots_of(indptr, rows):
    """Each position's slot, or -1."""
    slots = torch.full((*indptr.shape[:-1], rows), -1)
    for lead in itertools.product(*map(range, indptr.shape[:-1])):
        for slot, (begin, end) in enumerate(itertools.pairwise(indptr[lead].tolist())):
            slots[lead][begin:end] = slot
    return slots


def loop_reduce(how, src, index, dim, size):
    """The values in float64 and, for min and max, their positions. `index` has `src`'s shape."""
    rows, shape = src.size(dim), [*src.shape[:dim], size, *src.shape[dim + 1 :]]
    members = {}
    positions = itertools.product(*map(range, src.shape))
    for at, value, slot in zip(
        positions, src.flatten().tolist(), index.flatten().tolist(), strict=True
    ):
        if slot >= 0:
            members.setdefault((*at[:dim], slot, *at[dim + 1 :]), []).append((value, at[dim]))

    values = torch.full(shape, float(how == "mul"), dtype=torch.float64)
    arg = torch.full(shape, rows)
    for at, pairs in members.items():
        numbers = [value for value, _ in pairs]
        if how in ("min", "max"):
            pick = {"min": min, "max": max}[how]
            nans = [pair for pair in pairs if math.isnan(pair[0])]
            values[at], arg[at] = nans[0] if nans else pick(pairs, key=lambda pair: pair[0])
        elif how == "mean":
            total = sum(numbers)
            values[at] = total / len(numbers) if src.is_floating_point() else total // len(numbers)
        else:
            values[at] = sum(numbers) if how == "sum" else math.prod(numbers)
    return (values, arg) if how in ("min", "max") else values


def skewed_offsets(rows, segments, device):
    """A few hubs, many short segments and runs of empty ones, with rows left out at both ends."""
    ends = (torch.rand(segments + 1).pow(12) * (rows - 90)).long().sort().values + 40
    return ends.to(device)
