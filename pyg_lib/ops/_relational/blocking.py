"""Lays out the matrices of a graph's links as the square blocks of one sparse matrix."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.types.links import Links


class Blocking:
    """For weights of shape [relations, groups, in / groups, out / groups].

    A link's matrix takes `strips` rows of blocks, with `across` stored blocks in each.
    """

    def __init__(self, links: Links, num_src: int, weight: Tensor) -> None:
        self.links = links
        _, self.groups, in_width, out_width = weight.shape
        self.side = max(math.gcd(in_width, out_width), 1)
        self.across, self.down = in_width // self.side, out_width // self.side
        self.strips = self.groups * self.down
        num_dst = links.destination_ptr.shape[0] - 1
        self.shape = num_dst * self.groups * out_width, num_src * self.groups * in_width

        self.blocks = links.source.shape[0] * self.strips * self.across
        self.index_dtype = torch.int32 if max(self.blocks, *self.shape) < 2**31 else torch.int64
        self.nbytes = self.blocks * self.side**2 * weight.element_size()
        self.nbytes += (self.blocks + num_dst * self.strips + 1) * self.index_dtype.itemsize

    def cut(self, weight: Tensor) -> Tensor:
        """Each relation's transposed matrix as strips of blocks, [relations, strips, length]."""
        relations, side = weight.shape[0], self.side
        blocks = weight.reshape(relations, self.groups, self.across, side, self.down, side)
        blocks = blocks.permute(0, 1, 4, 2, 5, 3).contiguous()
        return blocks.view(relations, self.strips, self.across * side**2)

    def matrix(self, values: Tensor) -> Tensor:
        """From the strips of the links, in their slots."""
        # CUDA multiplies no blocks of one element.
        block = (self.side, self.side) if self.side > 1 else ()
        return torch.sparse_compressed_tensor(
            *self._indices(),
            values.view(self.blocks, *block),
            self.shape,
            layout=torch.sparse_bsr if block else torch.sparse_csr,
            device=values.device,
            check_invariants=False,
        )

    def _indices(self) -> tuple[Tensor, Tensor]:
        """Always new tensors: the matrix shares them, and its owner may change them."""
        ptr = self.links.destination_ptr.to(self.index_dtype, copy=True)
        source = self.links.source.to(self.index_dtype, copy=True)
        if self.strips == self.across == 1:
            return ptr, source
        row_lengths = (ptr.diff() * self.across).repeat_interleave(self.strips)
        row_ptr = torch.cat([ptr[:1], row_lengths.cumsum(0, dtype=ptr.dtype)])

        strip = torch.arange(self.strips, dtype=ptr.dtype, device=ptr.device).unsqueeze(1)
        first_columns = source.new_empty(len(source) * self.strips)
        first_columns[self.links.slots(self.strips)] = source * self.groups + strip // self.down
        steps = torch.arange(self.across, dtype=ptr.dtype, device=ptr.device)
        return row_ptr, steps.add(first_columns.unsqueeze(1), alpha=self.across).flatten()
