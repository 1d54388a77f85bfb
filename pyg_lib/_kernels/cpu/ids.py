"""Checks ids on the CPU."""

import torch
from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.protocols.sort import Label
from pyg_lib._kernels.reference import ids as reference

vet, checked_ids = reference.vet, reference.checked_ids


def offsets_of(label: Label, ids: Tensor, count: int) -> Tensor:
    ptr = ids.new_empty(count + 1, dtype=torch.int32)
    is_valid = loader.load("cpu").offsets_of(ids, ptr, torch.get_num_threads())
    return ptr if is_valid else reference.offsets_of(label, ids, count)  # That words the error.
