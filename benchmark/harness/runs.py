"""Checks and times one workload."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from cases import peers
from cases.workloads import Workload
from torch import Tensor

import pyg_lib
from harness import measure

Record = dict[str, Any]

# Norm-wise, against float64. They catch a wrong result, a peer's too; the tests are stricter.
TOLERANCES = {"bf16": 1e-2, "tf32": 1e-3, "fp32": 2e-5}
MOST_CHECKED_TYPES = 256


class Contender:
    """A function of tensors, ready to be called with or without gradients."""

    def __init__(
        self, function: Callable[..., list[Tensor]], inputs: Sequence[Tensor], grads: list[Tensor]
    ) -> None:
        self.function, self.grads = function, grads
        self.forward = functools.partial(function, *inputs)
        self.leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step(self) -> list[Tensor]:
        """The results, then the gradients."""
        outs = self.function(*self.leaves)
        return [*outs, *torch.autograd.grad(outs, self.leaves, self.grads)]


def run_segments(
    workload: Workload, device: torch.device, precision: str, with_peers: bool
) -> Record:
    """For each contender its forward and forward+backward times, or why it refused."""
    _, sizes, k, m = workload
    rows, types = sum(sizes), len(sizes)
    with measure.using(precision) as dtype:
        shapes = (rows, k), (types, k, m), (types, m), (rows, m)
        x, weight, bias, grad = (torch.randn(s, device=device, dtype=dtype) for s in shapes)
        weight /= k**0.5
        verify = _segment_checker(sizes, precision, x, weight, bias, grad)

        def contender(product: peers.Product, *inputs: Tensor) -> Contender:
            return Contender(lambda *leaves: [product(*leaves)], inputs, [grad])

        ours = peers.ours(sizes, device)
        field = {"ours": contender(ours, x, weight)}
        if with_peers:
            field["mm loop"] = contender(peers.mm_loop(sizes, device), x, weight)
            field["_grouped_mm"] = contender(peers.grouped_mm(sizes, device), x, weight)
        record = _race(field, verify, device)

        plain, biased = field["ours"], contender(ours, x, weight, bias)
        verify(biased.step())
        bias_cost = {
            "forward": measure.ratio(biased.forward, plain.forward, device) - 1,
            "forward+backward": measure.ratio(biased.step, plain.step, device) - 1,
        }
    return {
        "bytes": x.nbytes + weight.nbytes + grad.nbytes,
        "flops": 2 * rows * k * m,
        "times": record,
        "bias cost": bias_cost,
    }


def run_pairs(shapes: list[tuple[int, int, int]], device: torch.device, precision: str) -> Record:
    """`grouped_matmul` as `HeteroDictLinear` calls it, and the loop that it replaces."""
    count = len(shapes)

    def loop(*leaves: Tensor) -> list[Tensor]:
        return [torch.nn.functional.linear(*leaves[i::count]) for i in range(count)]

    def ours(*leaves: Tensor) -> list[Tensor]:
        weights = [weight.t() for weight in leaves[count:-count]]
        return pyg_lib.ops.grouped_matmul(list(leaves[:count]), weights, list(leaves[-count:]))

    with measure.using(precision) as dtype:
        sizes = zip(*(((n, k), (m, k), (m,), (n, m)) for n, k, m in shapes), strict=True)
        xs, weights, biases, grads = (
            [torch.randn(size, device=device, dtype=dtype) for size in group] for group in sizes
        )
        inputs = xs + weights + biases
        exact = Contender(loop, [t.double() for t in inputs], [t.double() for t in grads]).step()

        def verify(results: Sequence[Tensor]) -> None:
            _compare(zip(results, exact, strict=True), precision)

        field = {
            "ours": Contender(ours, inputs, grads),
            "linear loop": Contender(loop, inputs, grads),
        }
        return {"times": _race(field, verify, device)}


def _race(
    field: dict[str, Contender], verify: Callable[[Sequence[Tensor]], None], device: torch.device
) -> Record:
    record: Record = {}
    for name, contender in field.items():
        try:
            verify(contender.step())
        except RuntimeError as error:
            if name != "_grouped_mm":
                raise
            record[name] = {"refused": str(error).splitlines()[0]}
            continue
        record[name] = {
            "forward": measure.microseconds(contender.forward, device),
            "forward+backward": measure.microseconds(contender.step, device),
        }
    step = field["ours"].step
    if device.type == "cuda":
        record["ours"]["extra MiB"] = measure.extra_mebibytes(step, device)
        with torch.autograd.set_multithreading_enabled(False):
            record["ours"]["one thread"] = measure.microseconds(step, device)
        record["ours"]["graph"] = measure.replay_microseconds(step, device)
    return record


def _segment_checker(
    sizes: list[int], precision: str, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor
) -> Callable[[Sequence[Tensor]], None]:
    """Compares a step's results with float64, on all types or on an even spread of them."""
    ptr = [0, *itertools.accumulate(sizes)]
    types = list(range(len(sizes) - 1, -1, -max(len(sizes) // MOST_CHECKED_TYPES, 1)))
    rows = torch.cat([torch.arange(ptr[t], ptr[t + 1]) for t in types]).to(x.device)
    counts = [sizes[t] for t in types]
    loop, g = peers.mm_loop(counts, x.device), grad[rows].double()
    exact_loop = Contender(lambda *xs: [loop(*xs)], [x[rows].double(), weight[types].double()], [g])
    out, grad_x, grad_weight = (tensor.detach() for tensor in exact_loop.step())
    biases = bias[types].repeat_interleave(torch.tensor(counts, device=x.device), dim=0)
    grad_bias = torch.stack([part.sum(0) for part in g.split(counts)])

    def verify(results: Sequence[Tensor]) -> None:
        exact = out + biases if len(results) == 4 else out, grad_x, grad_weight, grad_bias
        picked = [r[rows] for r in results[:2]] + [r[types] for r in results[2:]]
        _compare(zip(picked, exact, strict=False), precision)

    return verify


@torch.no_grad()
def _compare(pairs: Iterable[tuple[Tensor, Tensor]], precision: str) -> None:
    for index, (actual, exact) in enumerate(pairs):
        error = float((actual - exact).norm() / exact.norm())
        if not error <= TOLERANCES[precision]:
            raise AssertionError(f"result {index} is off by {error:.1e} in {precision}")
