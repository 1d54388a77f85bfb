"""From the rows of nodes to those of their pairs, and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.heads import Mixture
from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._attention.ends import Pairs
from pyg_lib.ops._attention.flat_weights import Stacks


class Nodes:
    """The features of some node types in `dtype`, as if laid end to end, and their gradient.

    The first term of that must span all types. Later ones may span only the first.
    """

    def __init__(self, parts: Sequence[Tensor], dtype: torch.dtype, needs_grad: bool) -> None:
        self.kernels, self.needs_grad = kernels_for(parts[0]), needs_grad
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
            if (onto := self._grad_for(pairs.node_ptr)) is None:
                self.grad = gather.gather_sum(rows, pairs.node_ptr, pairs.node_order)
            else:
                gather.gather_add(rows, pairs.node_ptr, pairs.node_order, onto)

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
            self.unpool([Mixture(grad, probes, pairs.relation)], pairs.node_ptr, pairs.node_order)

    def unpool(self, mixtures: Sequence[Mixture], ptr: Tensor, order: Tensor) -> None:
        """Adds to the gradient."""
        found = self.kernels.attention.unpool(mixtures, ptr, order, self._grad_for(ptr))
        self.grad = found if self.grad is None else self.grad

    def separate_grads(self, dtype: torch.dtype) -> Sequence[Any]:
        """Of each node type."""
        if self.grad is None:
            return [None] * len(self.rows)
        return cast(self.grad, dtype).unsafe_split_with_sizes(self.rows)

    def _grad_for(self, ptr: Tensor) -> Tensor | None:
        return None if self.grad is None else self.grad[: ptr.shape[0] - 1]
