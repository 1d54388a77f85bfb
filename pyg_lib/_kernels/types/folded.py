"""What RGAT's attention vectors are made of. `vectors.h` has its twin."""

from typing import NamedTuple

from torch import Tensor


class Folded(NamedTuple):
    weight: Tensor  # [relations, in, out], or [relations, blocks, in / blocks, out / blocks].
    k: Tensor  # [out, scores]
    q: Tensor
