"""A `LayerNorm` for each of several matrices of one width, as one autograd node."""

from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import observe
from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.dispatch import unchecked_apply
from pyg_lib._runtime.dtypes import cast, widened
from pyg_lib._runtime.modes import are_plain, is_intercepted
from pyg_lib.ops._aggregate.joined import check_forms, forms, join, unstack


class GroupedNorm(NamedTuple):
    op: str
    layers: int
    eps: float
    dtype: torch.dtype
    """Of the results."""

    def run(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """From all inputs, then maybe all weights, then maybe all biases. The results share a
        buffer, but may change in place."""
        with without_autocast():
            return observe.call("grouped_norm", _record, self, *operands)

    def cut(self, flat: Sequence[Any]) -> list[Sequence[Any]]:
        return [flat[start : start + self.layers] for start in range(0, len(flat), self.layers)]


class _Rows:
    """The normalized rows of some inputs, end to end."""

    def __init__(self, norm: GroupedNorm, xs: Sequence[Tensor]) -> None:
        self.op, self.x, self.counts = norm.op, widened(join(xs)), [x.shape[0] for x in xs]
        self.kernels, self.width = kernels_for(self.x), self.x.shape[1:]
        self.normalized, *self.statistics = torch.native_layer_norm(
            self.x, self.width, None, None, norm.eps
        )
        self.ptr = self.kernels.planner.constants([0, *accumulate(self.counts)], self.x)

    def spread(self, *parameters: Sequence[Tensor]) -> Tensor:
        """For each row, those of its layer side by side."""
        joined = torch.cat([p for of_layer in zip(*parameters, strict=True) for p in of_layer])
        table = cast(joined, self.x.dtype).view(len(self.counts), len(parameters) * self.width[0])
        return self.kernels.gather.spread(table, self.ptr, self.x.shape[0], False)

    def add_up(self, rows: Tensor, dtype: torch.dtype) -> Sequence[Tensor]:
        return unstack(cast(self.kernels.gather.gather_sum(rows, self.ptr, None), dtype))

    def split(self, rows: Tensor, dtype: torch.dtype) -> Sequence[Tensor]:
        return cast(rows, dtype).unsafe_split_with_sizes(self.counts)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: GroupedNorm, *operands: Tensor) -> Any:
        xs, *parameters = norm.cut(operands)
        rows = _Rows(norm, xs)
        out = rows.normalized
        if len(parameters) == 2:
            scale, shift = rows.spread(*parameters).chunk(2, 1)
            torch.addcmul(shift, out, scale, out=out)
        elif parameters:
            out.mul_(rows.spread(*parameters))
        outs = rows.split(out, norm.dtype)

        # Backward normalizes again, and then only the rows that got a gradient.
        saved, needs = operands[: 2 * norm.layers], ctx.needs_input_grad[1:]
        ctx.norm, ctx.forms = norm, forms(saved)
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        if not all(needs):
            frozen = (not any(each) for each in zip(*norm.cut(needs), strict=True))
            ctx.mark_non_differentiable(*compress(outs, frozen))
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        norm, saved, needs = ctx.norm, ctx.saved_tensors, ctx.needs_input_grad[1:]
        check_forms(norm.op, saved, ctx.forms)
        found: list[Tensor | None] = [None] * len(needs)
        if not (used := [i for i, grad in enumerate(grads) if grad is not None]):
            return None, *found
        given, xs, *weights = ([each[i] for i in used] for each in (grads, *norm.cut(saved)))
        operands: Any = norm, list(map(any, norm.cut(needs))), given, xs, *weights
        with without_autocast():
            if torch.is_grad_enabled() or is_intercepted() or not are_plain((*given, *xs)):
                columns = _composed_gradients(*operands)
            else:
                columns = observe.call("grouped_norm_backward", _gradients, *operands)
        for number, column in enumerate(columns):
            for i, grad in zip(used, column, strict=False):
                found[number * norm.layers + i] = grad
        return None, *found


_record = unchecked_apply(_Node)


def _gradients(
    norm: GroupedNorm,
    needs: list[bool],
    grads: list[Tensor],
    xs: list[Tensor],
    weights: Sequence[Tensor] = (),
) -> list[Sequence[Tensor]]:
    """Of the inputs, the weights and the biases. Those that nobody `needs` are empty."""
    rows = _Rows(norm, xs)
    grad = cast(join(grads), rows.x.dtype)
    columns: list[Sequence[Tensor]] = [()] * len(needs)
    if any(needs[1:2]):
        columns[1] = rows.add_up(rows.normalized.mul_(grad), weights[0].dtype)
    if any(needs[2:]):
        columns[2] = rows.add_up(grad, weights[0].dtype)
    del rows.normalized
    if needs[0]:
        grad = rows.spread(weights).mul_(grad) if weights else grad
        grad_x, _, _ = torch.ops.aten.native_layer_norm_backward.default(
            grad, rows.x, rows.width, *rows.statistics, None, None, (True, False, False)
        )
        columns[0] = rows.split(grad_x, xs[0].dtype)
    return columns


def _composed_gradients(
    norm: GroupedNorm,
    needs: list[bool],
    grads: list[Tensor],
    xs: list[Tensor],
    weights: Sequence[Tensor] = (),
) -> list[Sequence[Tensor]]:
    """The same from ops that have derivatives of their own."""
    of_layers: list[Sequence[Tensor]] = []
    for i, (grad, x) in enumerate(zip(map(widened, grads), map(widened, xs), strict=True)):
        centered = x - x.mean(1, keepdim=True)
        scale = (centered.square().mean(1, keepdim=True) + norm.eps).rsqrt()
        normalized, inner = centered * scale, grad * weights[i] if weights else grad
        along = normalized * (inner * normalized).mean(1, keepdim=True)
        grad_x = scale * (inner - inner.mean(1, keepdim=True) - along)
        of_layers.append((grad_x, (grad * normalized).sum(0), grad.sum(0)))
    return [[each[number] for each in of_layers] for number in range(len(needs))]
