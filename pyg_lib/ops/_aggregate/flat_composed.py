"""The gradients of a layer on a flat graph, from ops that have derivatives of their own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import cast
from pyg_lib.ops._aggregate.flat_layer import Operands, Saved
from pyg_lib.ops._aggregate.reduce import compose_gradients
from pyg_lib.ops._matmul.segment import segment_matmul, segment_outer


def composed_gradients(
    saved: Saved,
    needs: Operands,
    matters: Operands,
    grads: Sequence[Any],
    grad_reduced: Tensor | None,
) -> Operands:
    """Only a second derivative has `grad_reduced`: it came through the gradient of the weights."""
    conv, operands = saved.conv, saved.operands
    found = Operands(*([None] * len(each) for each in needs))
    inputs: list[Any] = list(found.inputs)
    weights = found.weights
    if (index := saved.plan.pairs) is not None:
        terms = grad_reduced
        if any(grad is not None for grad in grads):
            weights, term = _through_products(saved, index, matters, grads)
            terms = term if terms is None else terms + term
        if any(needs.inputs):
            kept, structure = saved.kept, (index.sorted_edges(), conv.reduce)
            rest = kept.sources, saved.plan.factors, kept.reduced, kept.ties
            grad_x, _ = compose_gradients((True, False), structure, rest, terms)
            inputs = list(grad_x.split(saved.plan.graph.input_rows))

    roots: list[Any] = list(found.roots)
    for number, (output, root) in enumerate(zip(conv.root_owners, operands.roots, strict=True)):
        if (grad := grads[output]) is None:
            continue
        if needs.roots[number]:
            roots[number] = grad.T @ cast(operands.inputs[output], grad.dtype)
        if needs.inputs[output]:
            term = grad @ cast(root, grad.dtype)
            inputs[output] = term if inputs[output] is None else inputs[output] + term
    biases = [
        None if grads[output] is None else grads[output].sum(0) for output in conv.bias_owners
    ]
    return Operands(inputs, weights, roots, biases)


def _through_products(
    saved: Saved, index: PairIndex, matters: Operands, grads: Sequence[Any]
) -> tuple[Sequence[Any], Tensor]:
    """The gradients of the weights, and of the pairs' reduced rows."""
    conv, reduced, weights = saved.conv, saved.kept.reduced, saved.operands.weights
    like = next(grad for grad in grads if grad is not None)
    filled = [
        like.new_zeros(rows, like.shape[1]) if grad is None else grad
        for grad, rows in zip(grads, saved.plan.graph.output_rows, strict=True)
    ]
    terms = torch.cat(filled).index_select(0, index.destination)
    if reduced is None or not weights:
        return (), terms
    grad_weights = segment_outer(terms, index.relation_ptr, cast(reduced, terms.dtype)).unbind()
    # An unused weight must neither spread a NaN nor get a second derivative of zeros.
    blank = torch.zeros_like(weights[0])
    stack = [w if used else blank for w, used in zip(weights, matters.weights, strict=True)]
    terms = segment_matmul(terms, index.relation_ptr, cast(torch.stack(stack), terms.dtype))
    return grad_weights, cast(terms, conv.input_dtype)
