"""The symmetric products and Muon, in bfloat16."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness.op_case import OpCase
from torch import Tensor
from torch.nn import Parameter

from cases import workloads
from pyg_lib import ops, optim
from pyg_lib.optim import _newton_schulz

STACKS = {
    "cuda": [(474, 128, 128), (64, 512, 512), (16, 1024, 1024), (8, 1024, 4096)],
    "cpu": [(474, 16, 16)],
}
COEFFICIENTS = 3.4445, -4.7750, 2.0315


def cases(device: torch.device) -> Iterator[OpCase]:
    for width in 128, 1024:
        rows = (1 << (28 if device.type == "cuda" else 20)) // width
        x = torch.randn(rows, width, device=device, dtype=torch.bfloat16)
        yield _gram(f"segment_syrk, {rows:,} rows of 16 types, width {width:,}", x)
    for shape in STACKS[device.type]:
        name, grad = " × ".join(f"{size:,}" for size in shape), torch.randn(shape, device=device)
        stack = _newton_schulz.normalize_(grad.bfloat16(), 0)
        iterate = partial(_newton_schulz.iterate, stack, COEFFICIENTS, 5)
        peers = {"baddbmm": partial(iterate, use_syrk=False)}
        yield OpCase(f"Newton–Schulz, {name}", partial(iterate, use_syrk=None), peers)
        each = torch.optim.Muon([_with_gradient(matrix) for matrix in grad])
        together = optim.Muon([_with_gradient(grad)])
        yield OpCase(f"Muon's step, {name}", together.step, {"torch.optim.Muon": each.step})


def _gram(name: str, x: Tensor) -> OpCase:
    sizes = workloads.zipf(len(x), 16)
    ptr, parts = torch.tensor([0, *sizes], device=x.device).cumsum(0), x.split(sizes)
    peers: dict[str, Callable[[], object]] = {
        "mm loop": lambda: torch.stack([rows.T @ rows for rows in parts]),
        "segment_outer": partial(ops.segment_outer, x, ptr, x),
    }
    return OpCase(name, partial(ops.segment_syrk, x, ptr), peers)


def _with_gradient(grad: Tensor) -> Parameter:
    param = Parameter(torch.randn_like(grad))
    param.grad = grad
    return param
