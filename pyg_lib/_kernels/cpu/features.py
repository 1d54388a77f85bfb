"""Takes the rows of many tensors in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.reference.features import lock_pages as lock_pages
from pyg_lib._kernels.reference.features import unlock_pages as unlock_pages


def take_rows(outs: Sequence[Tensor], sources: Sequence[Tensor], ids: Sequence[Tensor]) -> None:
    count, threads = len(outs), torch.get_num_threads()
    loader.load("cpu").take_rows(threads, count, *outs, count, *sources, count, *ids)
