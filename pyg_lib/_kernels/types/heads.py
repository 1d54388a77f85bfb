"""Operands of the attention kernels."""

from typing import NamedTuple

from torch import Tensor


class Relations(NamedTuple):
    """Of each key and of each query, in int32. An edge has one relation at both ends."""

    of_keys: Tensor
    of_queries: Tensor


class Mixture(NamedTuple):
    """Gives edge e the sum of ``weights[e, h] * rows[group[e], h]`` over the heads. `pool.h` has
    its twin."""

    weights: Tensor
    rows: Tensor
    group: Tensor
