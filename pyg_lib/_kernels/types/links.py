"""The pattern of an assembled matrix."""

from typing import NamedTuple

import torch
from torch import Tensor


class Links(NamedTuple):
    """Contiguous int32 vectors. A link joins two nodes, and holds all edges from one to the other.

    Links are sorted by destination, then source, and their edges by relation, then position.
    """

    destination_ptr: Tensor  # The links of each destination.
    destination: Tensor
    source: Tensor
    edge_ptr: Tensor  # The edges of each link, in the next three.
    relation: Tensor
    position: Tensor  # In the caller's list.
    pair_size: Tensor  # What a mean divides by.

    def slots(self, strips: int) -> Tensor:
        """Where each strip of each link is stored: by destination, then strip, then source.

        A strip is the part of a link's matrix that lies in one row of blocks.
        """
        ptr = self.destination_ptr.long()
        first, degree = ptr[self.destination], ptr.diff()[self.destination]
        link, strip = (torch.arange(count, device=ptr.device) for count in (len(first), strips))
        return (first * (strips - 1) + link).addcmul(strip.unsqueeze(1), degree)
