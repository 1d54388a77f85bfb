"""The gradients of a layer on a flat graph.

An output that got no gradient costs no root product, and leaves the gradients of all that only it
depends on None, as separate layers would.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._aggregate import passes
from pyg_lib.ops._aggregate.flat_graph import join
from pyg_lib.ops._aggregate.flat_layer import Operands, Saved, edges_of

Grads = list[Tensor | None]


class Backward:
    """One pass, straight on the kernels. What it gives an operand that does not matter is void."""

    def __init__(
        self, saved: Saved, needs: Operands, matters: Operands, grads: Sequence[Tensor | None]
    ) -> None:
        self.conv, self.operands, self.kept, self.index, self.factors = saved
        self.needs, self.matters, self.grads = needs, matters, grads
        self.used = [i for i, grad in enumerate(grads) if grad is not None]

    def run(self) -> Operands:
        graph, operands, needs = self.conv.graph, self.operands, self.needs
        parts = [grad for grad in self.grads if grad is not None]
        if self.index is not None and len(parts) < len(self.grads):
            parts.append(parts[0].new_zeros(1, parts[0].shape[1]))  # For the other outputs' pairs.
        grad = join(parts)

        inputs = _nothing(needs.inputs)
        weights = _nothing(needs.weights)
        if self.index is not None:
            grad_x, weights = self._through_edges(self.index, grad)
            if grad_x is not None:
                inputs = list(grad_x.unsafe_split_with_sizes(graph.input_rows))
        roots, biases = _nothing(needs.roots), _nothing(needs.biases)
        if operands.roots or any(needs.biases):
            roots, biases = self._through_roots(grad, inputs)
        return Operands(inputs, weights, roots, biases)

    def _through_edges(self, index: PairIndex, grad: Tensor) -> tuple[Tensor | None, Grads]:
        (weights, _, reduced, ties, x), factors = self.kept, self.factors
        matmul = kernels_for(grad).matmul
        rows, grad_weights = self._rows_of_pairs(index, grad), _nothing(self.needs.weights)
        if reduced is not None and any(self.needs.weights):
            stack, _ = matmul.segment_outer(
                grad, index.relation_ptr, cast(reduced, grad.dtype), False, a_index=rows
            )
            grad_weights = list(cast(stack, self.conv.parameter_dtype).unbind())
        if not any(self.needs.inputs):
            return None, grad_weights

        if weights is None:
            terms = grad.index_select(0, rows)
        else:
            terms = matmul.segment_matmul(grad, index.relation_ptr, weights, None, x_index=rows)
        terms = cast(terms, self.conv.input_dtype)
        if ties is None or reduced is None or x is None:
            mean = self.conv.reduce == "mean"
            return passes.sum_gradient(terms, edges_of(index), factors, mean), grad_weights
        return passes.extreme_gradient(
            terms.div_(ties), edges_of(index), factors, x, reduced
        ), grad_weights

    def _rows_of_pairs(self, index: PairIndex, grad: Tensor) -> Tensor:
        """Where each pair finds its gradient. Those of an unused output share the last row."""
        rows, last = self.conv.graph.output_rows, grad.shape[0] - 1
        if len(self.used) == len(rows):
            return index.destination
        ends, skipped, shifts = list(accumulate(rows)), 0, []
        for count, each in zip(rows, self.grads, strict=True):
            shifts.append(-skipped if each is not None else -ends[-1])
            skipped += count if each is None else 0
        bounds, shift = kernels_for(grad).planner.constants(ends + shifts, grad).view(2, -1)
        output = torch.bucketize(index.destination, bounds, right=True, out_int32=True)
        shifted = shift.index_select(0, output).add_(index.destination)
        return shifted.masked_fill_(shifted < 0, last)

    def _through_roots(self, grad: Tensor, inputs: list[Any]) -> tuple[Grads, Grads]:
        """Of the root weights and the biases. Adds those of the inputs to `inputs`."""
        conv, operands, needs, used = self.conv, self.operands, self.needs, self.used
        kernels, rows = kernels_for(grad), [conv.graph.output_rows[i] for i in used]
        places = {output: place for place, output in enumerate(used)}
        tables = (
            list(accumulate(rows, initial=0)),
            used,
            [places[output] for output in conv.root_owners if output in places],
            [places[output] for output in conv.bias_owners if output in places],
        )
        ptr, chosen, of_roots, of_biases = kernels.planner.constants(
            [value for table in tables for value in table], grad
        ).split_with_sizes(list(map(len, tables)))
        grad = grad if len(used) == len(self.grads) else grad[: sum(rows)]

        roots, biases = _nothing(needs.roots), _nothing(needs.biases)
        if any(needs.roots):
            x = cast(join([operands.inputs[i] for i in used]), grad.dtype)
            sums, _ = kernels.matmul.segment_outer(grad, ptr, x, False)
            roots = _hand_out(sums, of_roots, conv.parameter_dtype, self.matters.roots)
            del x
        if any(needs.biases):
            sums = kernels.gather.gather_sum(grad, ptr, None)
            biases = _hand_out(sums, of_biases, conv.parameter_dtype, self.matters.biases)

        if self.kept.roots is not None and any(needs.inputs):
            summed = self.kept.roots
            summed = summed if len(used) == summed.shape[0] else summed.index_select(0, chosen)
            terms = kernels.matmul.segment_matmul(grad, ptr, summed, None)
            parts = cast(terms, conv.input_dtype).unsafe_split_with_sizes(rows)
            if self.index is None:
                for output, part in zip(used, parts, strict=True):
                    inputs[output] = part
            else:
                torch._foreach_add_([inputs[output] for output in used], parts)
        return roots, biases


def _nothing(needs: Sequence[bool]) -> list[Any]:
    return [None] * len(needs)


def _hand_out(sums: Tensor, places: Tensor, dtype: torch.dtype, matters: Sequence[bool]) -> Grads:
    """Each term of a sum gets a copy of its gradient: clipping would scale a shared one twice."""
    copies = iter(cast(sums.index_select(0, places), dtype).unbind())
    return [next(copies) if each else None for each in matters]
