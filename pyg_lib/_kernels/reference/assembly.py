"""The values of an assembled matrix."""

from collections.abc import Callable

from torch import Tensor

from pyg_lib._kernels.reference import segment
from pyg_lib._kernels.types.links import Links


def sum_links(
    weight: Tensor,
    links: Links,
    edge_weight: Tensor | None,
    mean: bool,
    gather_sum: Callable[..., Tensor] = segment.gather_sum,
) -> Tensor:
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
