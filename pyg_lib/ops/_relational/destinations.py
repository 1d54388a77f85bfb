"""From the rows of destinations to those of their pairs, and back. Neither needs atomics."""

from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._relational.forms import sum_into_pairs, sum_into_sources
from pyg_lib.ops._sort.ids import count_up


def of_pairs(x: Tensor, index: PairIndex) -> Tensor:
    """The row of each pair's destination."""
    return sum_into_pairs(None, x, *_edges_to_pairs(index))


def add_pairs(rows: Tensor, index: PairIndex) -> Tensor:
    """The sum of each destination's pairs."""
    return sum_into_sources(None, rows, *_edges_to_pairs(index))


def _edges_to_pairs(index: PairIndex) -> Arguments:
    order = index.destination_order
    offsets = count_up(order.shape[0] + 1, order)
    return offsets, index.destination, offsets[:-1], index.destination_ptr, order, order, False
