"""The gradients of a layer on a flat graph.

An output that got no gradient costs no root product, and leaves the gradients of all that only it
depends on None, as separate layers would.
"""

from collections.abc import Sequence
from itertools import accumulate, compress, count
from operator import mul
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._aggregate import passes
from pyg_lib.ops._aggregate.flat_layer import Operands, Reach, Saved
from pyg_lib.ops._aggregate.joined import join, unstack
from pyg_lib.ops._aggregate.tables import upload


class Backward:
    """One pass, straight on the kernels. What it gives an operand that does not matter is void."""

    def __init__(self, saved: Saved, needs: Operands, reach: Reach, grads: Sequence[Any]) -> None:
        self.conv, self.operands, self.kept, self.plan = saved
        self.needs, self.reach, self.grads = needs, reach, grads
        self.used = [grad is not None for grad in grads]
        self.kernels = kernels_for(self.plan.ptr)

    def run(self) -> list[Tensor | None]:
        """As `Reach.hand_out` takes them."""
        plan, reach, parts = self.plan, self.reach, list(compress(self.grads, self.used))
        index = plan.pairs
        ptr, root_owners, bias_owners = plan.ptr, plan.root_owners, plan.bias_owners
        rows = None if index is None else index.destination
        if len(parts) == len(self.grads):
            grad = padded = join(parts)
        else:  # An unused output has no rows in `grad`, and its pairs share a last one of zeros.
            offsets = [0, *accumulate(map(mul, plan.graph.output_rows, self.used))]
            tables = offsets, reach.root_owners, reach.bias_owners
            ptr, root_owners, bias_owners = upload(tables, parts[0])
            if rows is not None:
                rows = self.kernels.planner.move_rows(rows, plan.ptr, ptr)
                parts.append(parts[0].new_zeros(1, parts[0].shape[1]))
            padded = join(parts)
            grad = padded[: offsets[-1]]

        inputs, weights = _nothing(self.needs.inputs), _nothing(self.needs.weights)
        if index is not None and rows is not None:
            if any(self.needs.weights):
                weights = self._of_weights(index, padded, rows)
            if any(self.needs.inputs):
                inputs = self._of_sources(index, padded, rows)
        roots, biases = _nothing(reach.root_owners), _nothing(reach.bias_owners)
        of_roots, of_biases = self._through_roots(grad, ptr, inputs)
        # Each term of a sum gets a copy of its gradient: clipping would scale a shared one twice.
        if of_roots is not None:
            roots = self._separate(of_roots.mT.contiguous().index_select(0, root_owners))
        if of_biases is not None:
            biases = self._separate(of_biases.index_select(0, bias_owners))
        return [None, *inputs, *weights, *roots, *biases]

    def _of_weights(self, index: PairIndex, grad: Tensor, rows: Tensor) -> list[Any]:
        assert self.kept.reduced is not None
        reduced, outer = cast(self.kept.reduced, grad.dtype), self.kernels.matmul.segment_outer
        return self._separate(outer(grad, index.relation_ptr, reduced, False, rows)[0])

    def _of_sources(self, index: PairIndex, grad: Tensor, rows: Tensor) -> list[Any]:
        (weights, _, reduced, ties, x), factors = self.kept, self.plan.factors
        if weights is None:
            terms = grad.index_select(0, rows)
        else:
            terms = self.kernels.matmul.segment_matmul(
                grad, index.relation_ptr, weights, None, rows
            )
        terms, edges = cast(terms, self.conv.input_dtype), index.sorted_edges()
        if ties is None or reduced is None or x is None:
            grad_x = passes.sum_gradient(terms, edges, factors, self.conv.reduce == "mean")
        else:
            grad_x = passes.extreme_gradient(terms.div_(ties), edges, factors, x, reduced)
        return list(grad_x.unsafe_split_with_sizes(self.plan.graph.input_rows))

    def _through_roots(
        self, grad: Tensor, ptr: Tensor, inputs: list[Any]
    ) -> tuple[Tensor | None, Tensor | None]:
        """Of each output's summed root weights and biases. Adds those of the inputs to `inputs`."""
        needs, used = self.needs, self.used
        with_biases = bool(self.reach.bias_owners) and any(needs.biases)
        x = weight = terms = of_roots = of_biases = None
        if any(needs.roots):
            x = cast(join(list(compress(self.operands.inputs, used))), grad.dtype)
        if self.kept.roots is not None and any(needs.inputs):
            weight = self.kept.roots.mT
        if x is not None or weight is not None:
            terms, of_roots, of_biases = self.kernels.matmul.segment_matmul_backward(
                grad, x, ptr, weight, None, with_biases
            )
        if with_biases and x is None:
            of_biases = self.kernels.gather.gather_sum(grad, ptr, None)
        if terms is not None:
            rows = list(compress(self.plan.graph.output_rows, used))
            parts = cast(terms, self.conv.input_dtype).unsafe_split_with_sizes(rows)
            if self.plan.pairs is not None:
                torch._foreach_add_(list(compress(inputs, used)), parts)
            else:
                for output, part in zip(compress(count(), used), parts, strict=True):
                    inputs[output] = part
        return of_roots, of_biases

    def _separate(self, stack: Tensor) -> list[Any]:
        return list(unstack(cast(stack, self.conv.parameter_dtype)))


def _nothing(like: Sequence[Any]) -> list[Any]:
    return [None] * len(like)
