"""Shares the seeds out among the ranks of a process group."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler


def share_out(op: str, seeds: int, options: dict[str, Any]) -> DistributedSampler[int] | None:
    """The sampler that replaces `shuffle` in `options`, or None in a process that is on its own."""
    for name in "sampler", "batch_sampler":
        if options.get(name) is not None:
            raise ValueError(f"{op}: 'distributed' chooses the seeds, but {name!r} is given too")
    if not (dist.is_available() and dist.is_initialized()):
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise RuntimeError(
                f"{op}: 'distributed' needs a process group, but this is one of "
                f"{os.environ['WORLD_SIZE']} ranks without one. Call init_process_group first"
            )
        return None

    shuffle = bool(options.pop("shuffle", False))
    mine = seeds, options.get("batch_size", 1), shuffle, bool(options.get("drop_last"))
    key = int(torch.randint(2**31, (), generator=options.get("generator")))
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, (mine, key))
    if any(theirs != mine for theirs, _ in ranks):
        raise ValueError(
            f"{op}: with 'distributed', all ranks must agree in (seeds, batch_size, shuffle, "
            f"drop_last), but they have {[theirs for theirs, _ in ranks]}"
        )
    return DistributedSampler(range(seeds), shuffle=shuffle, seed=ranks[0][1])  # type: ignore[arg-type]
