"""Compares an op with an oracle in float64, in its values and its gradients."""

import torch
from hypothesis import strategies as st
from oracle import TOLERANCES, assert_within
from strategies import tensors
from torch.testing import assert_close

_usually = st.sampled_from([True, True, False])


def assert_matches(actual, expected, roundings=1, scale=None):
    """Within so many roundings of `scale`, the norm of what was added up. Integers are exact."""
    assert actual.shape == expected.shape
    if not actual.is_floating_point():
        assert_close(actual.cpu(), expected.long().to(actual.dtype))
        return
    tolerance = roundings * TOLERANCES[str(actual.dtype).removeprefix("torch.")]
    assert_within(actual.cpu(), expected, tolerance, scale)


def assert_agrees(data, function, oracle, operands, roundings=1, scale=None):
    """For functions of `operands`, among which may be None. Gradients come in any layout."""
    first = next(operand for operand in operands if operand is not None)
    wanted = [
        i
        for i, operand in enumerate(operands)
        if operand is not None and first.is_floating_point() and data.draw(_usually)
    ]
    ours = [t if t is None else t.detach() for t in operands]
    theirs = [t if t is None else t.detach().cpu().double() for t in operands]
    leaves = [[side[i].requires_grad_() for i in wanted] for side in (ours, theirs)]

    out, expected = function(*ours), oracle(*theirs)
    assert (out.dtype, out.device) == (first.dtype, first.device)
    assert_matches(out, expected.detach(), roundings, scale)
    if wanted:
        grad = data.draw(tensors(out.shape, out.dtype, out.device, whole=True))
        # An oracle's loop over nothing leaves its result outside the graph.
        total = (expected * grad.cpu()).sum() + sum(leaf[..., :0].sum() for leaf in leaves[1])
        grads = torch.autograd.grad(out, leaves[0], grad), torch.autograd.grad(total, leaves[1])
        for actual, right in zip(*grads, strict=True):
            assert_matches(actual, right, roundings, scale)
