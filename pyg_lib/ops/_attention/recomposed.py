"""One autograd node for many steps, of which only the first derivative is written out."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import without_autocast
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.joined import check_forms, forms


def alias(tensor: Any, needs_grad: bool) -> Any:
    """It has a derivative only if the tensor had one in the forward pass."""
    if tensor is None:
        return None
    return tensor.view_as(tensor) if needs_grad else tensor.detach()


class Recomposed(Shortcut):
    """For any other derivative, it composes its results again and lets autograd follow that.

    Autocast is the caller's business. The structure has a list of `forms`, which starts empty.
    """

    refusals = ()

    def forward(self, structure: Any, *tensors: Any) -> tuple[Any, Arguments]:
        """The result, and what `backward` needs beside the tensors."""
        raise NotImplementedError

    def backward(
        self, needs: Arguments, structure: Any, tensors: Arguments, kept: Arguments, grad: Tensor
    ) -> Arguments:
        """From the gradient of the first result."""
        raise NotImplementedError

    def __call__(self, structure: Any, *tensors: Tensor | None) -> Any:
        with without_autocast():
            return super().__call__(structure, *tensors)

    def check(self, structure: Any, *tensors: Any) -> None:
        """The planner has checked the ids."""

    def run(self, needs: Arguments, structure: Any, *tensors: Any) -> tuple[Any, Arguments]:
        result, kept = self.forward(structure, *tensors)
        structure.forms[:] = forms(saved := (*tensors, *kept))
        return result, saved

    def run_backward(
        self, needs: Arguments, structure: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        if any(grad is not None for grad in grads[1:]):
            return self.compose_backward(needs, structure, saved, *grads)
        check_forms(self.name, saved, structure.forms)
        with without_autocast():
            count = len(needs)
            return self.backward(needs, structure, saved[:count], saved[count:], grads[0])

    def compose_backward(
        self, needs: Arguments, structure: Any, saved: Arguments, *grads: Any
    ) -> Arguments:
        creates_graph, given = torch.is_grad_enabled(), [grad is not None for grad in grads]
        needs = [need and t.requires_grad for need, t in zip(needs, saved, strict=False)]
        if not any(needs):  # They were frozen since.
            return [None] * len(needs)
        with torch.enable_grad(), without_autocast():
            # One tensor may have been made from another. Their aliases get partial derivatives.
            tensors = list(map(alias, saved, needs))
            results = self.compose(structure, *tensors)
            found = torch.autograd.grad(
                list(compress((results,) if isinstance(results, Tensor) else results, given)),
                list(compress(tensors, needs)),
                list(compress(grads, given)),
                create_graph=creates_graph,
                allow_unused=True,
            )
        each = iter(found)
        return [next(each) if need else None for need in needs]
