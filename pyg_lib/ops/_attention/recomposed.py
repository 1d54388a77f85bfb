"""One autograd node for many steps, of which only the first derivative is written out."""

from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.joined import check_forms, forms


def differentiate(
    compose: Callable[[list[Any]], Iterable[tuple[Tensor, Tensor | None]]],
    tensors: Arguments,
    needs: Arguments,
) -> list[Tensor | None]:
    """The gradients of `tensors`, from the results that `compose` makes of them again.

    It gives each result with its gradient. A tensor that was frozen since gets None.
    """
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One tensor may be another, or be made from it. Their aliases get partial derivatives.
        aliases = list(map(_alias, tensors, needs))
        terms = [(out, g) for out, g in compose(aliases) if g is not None and out.requires_grad]
    if not terms:
        return [None] * len(aliases)
    outs, grads = zip(*terms, strict=True)
    wanted = [each is not None and each.requires_grad for each in aliases]
    inputs = list(compress(aliases, wanted))
    found = iter(
        torch.autograd.grad(outs, inputs, grads, create_graph=creates_graph, allow_unused=True)
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _alias(tensor: Tensor | None, needs_grad: bool) -> Any:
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
        def terms(tensors: list[Any]) -> Iterable[tuple[Tensor, Tensor | None]]:
            results = self.compose(structure, *tensors)
            return zip((results,) if isinstance(results, Tensor) else results, grads, strict=True)

        with without_autocast():
            return differentiate(terms, saved[: len(needs)], needs)
