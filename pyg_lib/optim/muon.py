"""Muon (Jordan et al., 2024) for matrices, and for stacks of them."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from pyg_lib._runtime.counts import as_count
from pyg_lib.optim import _newton_schulz

Group = dict[str, Any]

# What multiplies the learning rate for a map of these widths.
_LR_SCALES: dict[str | None, Callable[[int, int], float]] = {
    **dict.fromkeys(
        [None, "original"], lambda inputs, outputs: math.sqrt(max(1, outputs / inputs))
    ),
    "match_rms_adamw": lambda inputs, outputs: 0.2 * math.sqrt(max(inputs, outputs)),
}


class Muon(Optimizer):
    """`torch.optim.Muon`, where each slice of a 3-D parameter counts as a parameter of its own.

        mean = momentum * mean + (1 - momentum) * grad
        update = momentum * mean + (1 - momentum) * grad if nesterov else mean
        param = (1 - lr * weight_decay) * param - lr * scale * orthogonalised(update)

    Within a group, all slices of one shape are orthogonalised together, in bfloat16.

    Args:
        params: Floating-point parameters, or groups of them. A matrix is [out, in], as in
            `torch.nn.Linear`, and a stack has the types first.
        lr: The learning rate.
        weight_decay: Decoupled from the gradient.
        momentum: The share of the running mean of gradients that each step keeps.
        nesterov: Whether to step along that mean mixed with the gradient once more.
        ns_coefficients: Of s, s³ and s⁵, in the Newton–Schulz map of each singular value s.
        eps: The least norm that an update is divided by.
        ns_steps: How often the map is applied.
        adjust_lr_fn: `scale` is `sqrt(max(1, out / in))` if None or `"original"`, and
            `0.2 * sqrt(max(in, out))` if `"match_rms_adamw"`.
        use_syrk: Whether the symmetric products run on `pyg_lib.ops.batched_syrk`. By default they
            do where that is faster.
        layout: `"in_out"` for stacks of [types, in, out], as in PyG's layers, or `"out_in"` for
            stacks of torch's matrices.

    Raises:
        ValueError: For a bad option, or a parameter that is no float with 2 or 3 axes.

    Examples:
        A slice's step does not depend on the size of its gradient:

        >>> weight = torch.zeros(2, 3, 3, requires_grad=True)
        >>> weight.grad = torch.stack([torch.eye(3), 1024 * torch.eye(3)])
        >>> Muon([weight], lr=0.1).step()
        >>> weight.detach()[:, 0, 0].round(decimals=1)
        tensor([-0.1000, -0.1000])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        use_syrk: bool | None = None,
        layout: str = "in_out",
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
            "use_syrk": use_syrk,
            "layout": layout,
        }
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Torch's Muon stores neither option. A state without a layout ran in torch's.
        for group in self.defaults, *self.param_groups:
            group.setdefault("use_syrk", self.defaults["use_syrk"])
            group.setdefault("layout", "out_in")

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        try:
            _check_group(param_group)
        except Exception:
            self.param_groups.pop()
            raise

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, and returns the result of `closure`.

        Raises:
            RuntimeError: For a sparse gradient, before any parameter changes.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        # All are checked before any changes.
        batches = [(group, batch) for group in self.param_groups for batch in self._batches(group)]
        for group, batch in batches:
            self._update(group, batch)
        return loss

    def _batches(self, group: Group) -> list[list[Tensor]]:
        """The parameters whose slices can share a stack."""
        _check_options(group)
        batches = defaultdict(list)
        for param in group["params"]:
            if param.grad is None or param.numel() == 0:
                continue
            if param.grad.layout != torch.strided:
                raise RuntimeError(
                    f"Muon: gradients must be dense, but that of a parameter of shape "
                    f"{list(param.shape)} is {param.grad.layout}"
                )
            mean = self.state.get(param, {}).get("momentum_buffer", param)
            if mean.shape != param.shape:
                raise RuntimeError(
                    f"Muon: 'momentum_buffer' must have its parameter's shape {list(param.shape)}, "
                    f"but it has shape {list(mean.shape)}"
                )
            batches[param.shape[-2:], param.dtype, param.device].append(param)
        return list(batches.values())

    def _update(self, group: Group, params: list[Tensor]) -> None:
        rows, columns = params[0].shape[-2:]
        counts = [math.prod(param.shape[:-2]) for param in params]

        def parts(stack: Tensor) -> list[Tensor]:
            return [part.view_as(p) for part, p in zip(stack.split(counts), params, strict=True)]

        stack = params[0].new_empty(sum(counts), rows, columns, dtype=torch.bfloat16)
        torch._foreach_copy_(parts(stack), self._directions(group, params))
        _newton_schulz.normalize_(stack, group["eps"])
        options = group["ns_coefficients"], group["ns_steps"], group["use_syrk"]
        updates = parts(_newton_schulz.iterate(stack, *options))

        lr = float(group["lr"])
        if decay := lr * group["weight_decay"]:
            torch._foreach_mul_(params, 1 - decay)
        scales = [_lr_scale(group, param) for param in params]
        for scale in set(scales):  # A matrix and a stack of one shape may differ.
            pairs = [(p, u) for p, u, s in zip(params, updates, scales, strict=True) if s == scale]
            torch._foreach_add_(*zip(*pairs, strict=True), alpha=-lr * scale)

    def _directions(self, group: Group, params: list[Tensor]) -> Any:
        """Moves the running means on, and returns what is to be orthogonalised."""
        for param in params:
            if "momentum_buffer" not in self.state[param]:
                self.state[param]["momentum_buffer"] = torch.zeros_like(param)
        means = [self.state[param]["momentum_buffer"] for param in params]
        grads: list[Any] = [param.grad for param in params]
        torch._foreach_lerp_(means, grads, 1 - group["momentum"])
        return torch._foreach_lerp(grads, means, group["momentum"]) if group["nesterov"] else means


def _lr_scale(group: Group, param: Tensor) -> float:
    rows, columns = param.shape[-2:]
    scale = _LR_SCALES[group["adjust_lr_fn"]]
    is_in_out = param.dim() == 3 and group["layout"] == "in_out"
    return scale(rows, columns) if is_in_out else scale(columns, rows)


def _check_group(group: Group) -> None:
    _check_options(group)
    for param in group["params"]:
        if param.dim() not in (2, 3) or not param.is_floating_point():
            raise ValueError(
                "Muon: 'params' must be floating-point with 2 or 3 axes, but one is "
                f"{param.dtype} of shape {list(param.shape)}. Give it to another optimizer"
            )


def _check_options(group: Group) -> None:
    def require(name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise ValueError(f"Muon: '{name}' must be {rule}, but it is {group[name]!r}")

    require("lr", not isinstance(group["lr"], Tensor) or group["lr"].numel() == 1, "one number")
    for name in "lr", "weight_decay", "momentum", "eps":
        require(name, group[name] >= 0, "at least 0")
    require("ns_coefficients", len(group["ns_coefficients"]) == 3, "three numbers")
    try:
        group["ns_steps"] = as_count("Muon", "ns_steps", group["ns_steps"])
    except TypeError as error:  # Every bad option is a ValueError, as in torch.
        raise ValueError(*error.args) from None
    require("ns_steps", 0 <= group["ns_steps"] < 100, "in [0, 100)")
    require("layout", group["layout"] in ("in_out", "out_in"), "'in_out' or 'out_in'")
    require("adjust_lr_fn", group["adjust_lr_fn"] in _LR_SCALES, f"one of {list(_LR_SCALES)}")
    require("use_syrk", group["use_syrk"] in (None, False, True), "None, False or True")
