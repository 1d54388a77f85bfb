"""The values of an assembled matrix on CUDA. `reference` defines them."""

from torch import Tensor

from pyg_lib._kernels import loader
from pyg_lib._kernels.types.links import Links


def sum_links(weight: Tensor, links: Links, edge_weight: Tensor | None, mean: bool) -> Tensor:
    _, strips, length = weight.shape
    out = weight.new_empty(links.source.shape[0] * strips, length)
    factors = None if edge_weight is None else edge_weight.contiguous()
    by_link = links.destination_ptr, links.destination, links.edge_ptr
    by_edge = links.relation, links.position, links.pair_size if mean else None
    loader.load("cuda").sum_links(weight, factors, *by_link, *by_edge, out)
    return out
