"""A stock model beside its accelerated copy."""

import copy
import warnings

import torch
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from pyg_lib.nn import accelerate, report


def twins(stock, device):
    stock = stock.to(device, torch.float64)
    for parameter in stock.parameters():
        if not is_lazy(parameter):
            torch.nn.init.normal_(parameter, std=0.4)  # Biases start at zero.
    return stock, accelerate(copy.deepcopy(stock))


def results(model, args, kwargs=None, read=lambda out: out, order=1):
    """The output and all gradients, missing ones too. At `order` 2 the loss holds gradients."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        out = model(*args, **(kwargs or {}))
    given = [t for t in tree_leaves((args, kwargs)) if getattr(t, "requires_grad", False)]
    leaves = [t for t in (*model.parameters(), *given) if t.requires_grad and not is_lazy(t)]
    loss = sum(y.sin().sum() for y in tree_leaves(read(out)))
    if order == 2:
        grads = torch.autograd.grad(loss, leaves, allow_unused=True, create_graph=True)
        loss = loss + sum(grad.square().sum() for grad in grads if grad is not None)
    grads = torch.autograd.grad(loss, leaves, allow_unused=True)
    return out, [g if g is None else g.to_dense() for g in grads]


def assert_agree(stock, fused, *args, is_fused=True, kwargs=None, **options):
    """Element by element. `is_fused` None asks nothing of the report."""
    found, expected = (results(model, args, kwargs, **options) for model in (fused, stock))
    torch.testing.assert_close(found, expected)
    if isinstance(expected[0], dict):
        assert list(found[0]) == list(expected[0])
    if is_fused is not None:
        assert {row.fused for row in report(fused)} - {None} == {is_fused}, report(fused)


def edges(count, sources, destinations, device):
    """The last node gets no edge, and the first many. Some edges repeat."""
    ends = [torch.randint(sources, (count,)), (torch.rand(count) ** 3 * (destinations - 1)).long()]
    return torch.stack(ends).to(device)
