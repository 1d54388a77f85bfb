"""The reductions, sorts and sampled ops, each beside the forms that plain torch offers."""

from collections.abc import Iterator
from functools import partial

import torch
from harness.measure import Call
from harness.op_case import OpCase
from torch import Tensor

from cases import workloads
from pyg_lib import ops

ROWS_PER_SEGMENT = 16


def cases(device: torch.device) -> Iterator[OpCase]:
    rows = 1 << (22 if device.type == "cuda" else 18)
    for name, sizes_of in ("even", workloads.even), ("Zipf", workloads.zipf):
        sizes = torch.tensor(sizes_of(rows, rows // ROWS_PER_SEGMENT), device=device)
        yield from _sorted(f"{name}, width 64", torch.randn(rows, 64, device=device), sizes)
    sizes = torch.tensor(workloads.even(4 * rows, 4 * rows // ROWS_PER_SEGMENT), device=device)
    yield from _sorted("even, width 1", torch.randn(4 * rows, 1, device=device), sizes)
    for width, count in (64, rows), (1, 4 * rows):
        yield from _unsorted(f"width {width}", torch.randn(count, width, device=device))

    keys = torch.randint(1_000_000, (10_000_000,), device=device)
    yield OpCase(
        "index_sort, 10M keys below 1M", partial(ops.index_sort, keys), {"sort": keys.sort}
    )


def _sorted(name: str, x: Tensor, sizes: Tensor) -> Iterator[OpCase]:
    ptr, index = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]), torch.repeat_interleave(sizes)
    plain, values = _Plain(index, len(sizes)), x[: len(sizes)]
    peers: dict[str, Call]
    moved = x.nbytes + values.nbytes + ptr.nbytes

    def segment_reduce(how: str, src: Tensor = x) -> Tensor:
        return torch.segment_reduce(src, how, offsets=ptr, unsafe=True)

    def softmax() -> Tensor:
        powers = (x - plain.take(segment_reduce("max"))).exp_()
        return powers.div_(plain.take(segment_reduce("sum", powers)))

    for how in "sum", "mean":
        peers = {
            "segment_reduce": partial(segment_reduce, how),
            "scatter": partial(getattr(plain, how), x),
        }
        yield OpCase(
            f"segment_{how}_csr, {name}", partial(ops.segment_csr, x, ptr, reduce=how), peers, moved
        )
    peers = {
        "segment_reduce": partial(segment_reduce, "max"),
        "scatter": partial(plain.reduce, x, "amax"),
    }
    yield OpCase(
        f"segment_csr max, {name}", partial(ops.segment_csr, x, ptr, reduce="max"), peers, moved
    )
    peers = {"scatter": partial(plain.max_and_arg, x)}
    yield OpCase(
        f"segment_max_csr, {name}",
        partial(ops.segment_max_csr, x, ptr),
        peers,
        moved + values.numel() * 8,
    )
    peers = {"segment_reduce": softmax, "scatter": partial(plain.softmax, x)}
    yield OpCase(
        f"softmax_csr, {name}", partial(ops.softmax_csr, x, ptr), peers, 2 * x.nbytes + ptr.nbytes
    )
    ours = partial(ops.segment_sum_coo, x, index, dim_size=len(sizes))
    yield OpCase(
        f"segment_sum_coo, {name}",
        ours,
        {"scatter": partial(plain.sum, x)},
        moved - ptr.nbytes + index.nbytes,
    )
    repeat = {"repeat_interleave": lambda: values.repeat_interleave(ptr.diff(), dim=0)}
    yield OpCase(f"gather_csr, {name}", partial(ops.gather_csr, values, ptr), repeat, moved)


def _unsorted(name: str, x: Tensor) -> Iterator[OpCase]:
    size = len(x) // ROWS_PER_SEGMENT
    index = torch.randint(size, (len(x),), device=x.device)
    plain, values = _Plain(index, size), x[:size]
    peers: list[tuple[str, Call]] = [
        ("sum", partial(plain.sum, x)),
        ("mean", partial(plain.mean, x)),
        ("mul", partial(plain.reduce, x, "prod")),
        ("max", partial(plain.max_and_arg, x)),
        ("softmax", partial(plain.softmax, x)),
        ("logsumexp", partial(plain.logsumexp, x)),
        ("std", partial(plain.std, x)),
    ]
    for op, peer in peers:
        ours = partial(getattr(ops, f"scatter_{op}"), x, index, 0, dim_size=size)
        yield OpCase(f"scatter_{op}, {name}", ours, {"scatter": peer})
    take = {"index_select": partial(plain.take, values)}
    yield OpCase(f"gather_coo, {name}", partial(ops.gather_coo, values, index), take)
    multiply = {"index_select": lambda: plain.take(values) * x}
    yield OpCase(f"sampled_mul, {name}", partial(ops.sampled_mul, values, x, index), multiply)


class _Plain:
    """On torch's scatter kernels."""

    def __init__(self, index: Tensor, size: int) -> None:
        self.index, self.size = index, size

    def take(self, values: Tensor) -> Tensor:
        return values.squeeze(1).index_select(0, self.index).view(len(self.index), -1)

    def reduce(self, x: Tensor, how: str, start: float | None = None) -> Tensor:
        start = {"amax": -torch.inf, "prod": 1, "sum": 0}[how] if start is None else start
        out, x = x.new_full((self.size, x.size(1)), start), x.squeeze(1)  # Vectors are faster.
        index = self.index if x.dim() == 1 else self.index[:, None].expand_as(x)
        if how == "sum":
            out.squeeze(1).scatter_add_(0, index, x)
        else:
            out.squeeze(1).scatter_reduce_(0, index, x, how)
        return out

    def sum(self, x: Tensor) -> Tensor:
        return self.reduce(x, "sum")

    def lengths(self) -> Tensor:
        return self.sum(self.index.new_ones(()).expand(len(self.index), 1)).clamp_(min=1)

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x).div_(self.lengths())

    def max_and_arg(self, x: Tensor) -> tuple[Tensor, Tensor]:
        top, rows = self.reduce(x, "amax"), torch.arange(len(x), device=x.device)[:, None]
        return top, self.reduce(rows.where(x == self.take(top), len(x)), "amin", len(x))

    def softmax(self, x: Tensor) -> Tensor:
        powers = (x - self.take(self.reduce(x, "amax"))).exp_()
        return powers.div_(self.take(self.sum(powers)))

    def logsumexp(self, x: Tensor) -> Tensor:
        top = self.reduce(x, "amax")
        return (top + self.sum((x - self.take(top)).exp_()).log_()).nan_to_num_(0, 0, 0)

    def std(self, x: Tensor) -> Tensor:
        lengths = self.lengths()
        squares = self.sum((x - self.take(self.sum(x) / lengths)).square_())
        return (squares / (lengths - 1).clamp_(min=1)).sqrt_()
