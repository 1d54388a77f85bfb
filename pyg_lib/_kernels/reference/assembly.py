"""The values of an assembled matrix."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.reference import segment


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


def sum_links(
    weight: Tensor,
    links: Links,
    edge_weight: Tensor | None,
    mean: bool,
    gather_sum: Callable[..., Tensor] = segment.gather_sum,
) -> Tensor:
    """Each link's sum of ``edge_weight[e] * weight[relation[e]]``, with a row for each slot.

    `weight` is contiguous, [relations, strips, length].
    """
    _, strips, length = weight.shape
    scale = None if edge_weight is None else edge_weight.index_select(0, links.position)
    if mean:
        scale = (1 if scale is None else scale) / links.pair_size.to(weight.dtype)
    if strips == 1:
        return gather_sum(weight[:, 0], links.edge_ptr, links.relation, scale)
    out = weight.new_empty(len(links.source) * strips, length)
    for strip, slots in zip(weight.unbind(1), links.slots(strips), strict=True):
        out.index_copy_(0, slots, gather_sum(strip, links.edge_ptr, links.relation, scale))
    return out
