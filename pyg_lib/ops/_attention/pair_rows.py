"""From the rows of nodes to those of their pairs, and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._kernels.types.heads import Mixture
from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._attention.ends import Pairs
from pyg_lib.ops._attention.flat_weights import Stacks


class Nodes:
    """The features of some node types in `dtype`, as if laid end to end, and their gradient.

    The first term of that must span all types. Later ones may span only the first.

    Unless all relations reach a gradient, `live` has a 1 for each that does and a 0 for the others.
    Their terms are 0 times what may be a NaN, so they go to a spare row before those of the nodes.
    """

    def __init__(
        self,
        parts: Sequence[Tensor],
        dtype: torch.dtype,
        needs_grad: bool,
        live: Tensor | None = None,
    ) -> None:
        self.kernels, self.needs_grad, self.live = kernels_for(parts[0]), needs_grad, live
        self.rows = [part.shape[0] for part in parts]
        self.grad: Tensor | None = None
        if parts[0].dtype != dtype:  # One pass both casts and joins.
            joined = parts[0].new_empty(sum(self.rows), parts[0].shape[1], dtype=dtype)
            torch._foreach_copy_(list(joined.unsafe_split_with_sizes(self.rows)), list(parts))
            parts = [joined]
        self.parts = parts

    def joined(self) -> Tensor:
        """Only products need that."""
        if len(self.parts) > 1:
            self.parts = [torch.cat(tuple(self.parts))]
        return self.parts[0]

    def project(self, pairs: Pairs, stacks: Stacks, field: str) -> Tensor:
        operands = stacks.weight(field).mT, stacks.bias(field), pairs.node
        return self.kernels.matmul.segment_matmul(self.joined(), pairs.relation_ptr, *operands)

    def project_backward(self, pairs: Pairs, stacks: Stacks, field: str, grad: Tensor) -> None:
        matmul, gather, ptr = self.kernels.matmul, self.kernels.gather, pairs.relation_ptr
        if stacks.needs_grad:
            has_bias = f"{field}_bias" in stacks.stacks
            of_weight, sums = matmul.segment_outer(self.joined(), ptr, grad, has_bias, pairs.node)
            stacks.add_grad(field, of_weight.mT)
            if sums is not None:
                stacks.add_grad(f"{field}_bias", sums)
        if self.needs_grad:
            rows = matmul.segment_matmul(grad, ptr, stacks.weight(field), None)
            ptr, order = self._by_node(pairs)
            if (onto := self._grad_for(ptr)) is None:
                self.grad = gather.gather_sum(rows, ptr, order)
            else:
                gather.gather_add(rows, ptr, order, onto)

    def score(self, pairs: Pairs, probes: Tensor) -> Tensor:
        """A number for each pair and head, from the probes of `Stacks.fold`."""
        return self.kernels.attention.pool_dots(self.parts, pairs.node, probes, pairs.relation)

    def score_backward(
        self, pairs: Pairs, probes: Tensor, stacks: Stacks, fields: tuple[str, str], grad: Tensor
    ) -> None:
        if stacks.needs_grad:
            of_probes = self.kernels.attention.pool(
                self.parts, pairs.node, pairs.relation_ptr, grad
            )
            stacks.fold_backward(*fields, of_probes)
        if self.needs_grad:
            self._unpool([Mixture(grad, probes, pairs.relation)], *self._by_node(pairs))

    def pool_backward(self, pairs: Pairs, edges: SortedEdges, mixtures: Sequence[Mixture]) -> None:
        """Of what the `edges` pooled into the `pairs` at their destinations."""
        node, rows = edges.source, sum(self.rows)
        if self.live is not None:
            live = self.live.index_select(0, pairs.relation).index_select(0, edges.group)
            node, rows = live * (node + 1), rows + 1
        self._unpool(mixtures, *self.kernels.sort.counting_sort(node, rows))

    def separate_grads(self, dtype: torch.dtype) -> Sequence[Any]:
        """Of each node type."""
        if self.grad is None:
            return [None] * len(self.rows)
        grad = self.grad if self.live is None else self.grad[1:]
        return cast(grad, dtype).unsafe_split_with_sizes(self.rows)

    def _by_node(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The pairs of each row of the gradient."""
        if self.live is None:
            return pairs.node_ptr, pairs.node_order
        live = self.live.index_select(0, pairs.relation)
        return self.kernels.sort.counting_sort(live * (pairs.node + 1), len(pairs.node_ptr))

    def _unpool(self, mixtures: Sequence[Mixture], ptr: Tensor, order: Tensor) -> None:
        found = self.kernels.attention.unpool(mixtures, ptr, order, self._grad_for(ptr))
        self.grad = found if self.grad is None else self.grad

    def _grad_for(self, ptr: Tensor) -> Tensor | None:
        return None if self.grad is None else self.grad[: ptr.shape[0] - 1]
