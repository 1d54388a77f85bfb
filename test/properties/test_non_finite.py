"""NaN and ±inf in every position of every reduction. Each group must give what torch gives."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import floats, generators
from torch.testing import assert_close

from pyg_lib import ops
from pyg_lib.ops.scatter_reduce import fused_scatter_reduce

NAN, INF = torch.nan, torch.inf
VALUES = [NAN, INF, -INF, 0.0, 2.0, -1.0]
# Each width takes another kernel, or another length of vector.
WIDTHS = [1, 2, 3, 4, 8, 17, 32, 260]
INTO_SLOTS = {
    "sum": lambda x: x.sum(0),
    "mean": lambda x: x.mean(0),
    "mul": lambda x: x.prod(0),
    "min": lambda x: tuple(x.min(0)),
    "max": lambda x: tuple(x.max(0)),
    "logsumexp": lambda x: x.logsumexp(0),
    "std": lambda x: (x - x.mean(0)).square().mean(0).sqrt(),
}
INTO_ROWS = {
    "softmax": lambda x: x.softmax(0).where(~x.isneginf().all(0), 0),
    "log_softmax": lambda x: x.log_softmax(0).where(~x.isneginf().all(0), -INF),
}


def check(groups, dtype, device):
    """`groups` is [rows of each, groups, width]. Scattering takes them interleaved, as they are."""
    length, size, width = groups.shape
    mixed, src = (t.flatten(0, 1).to(device, dtype) for t in (groups, groups.transpose(0, 1)))
    slots, ptr = torch.arange(size, device=device), torch.arange(size + 1, device=device) * length
    index, ordered = slots.repeat(length), slots.repeat_interleave(length)

    def agree(actual, expected):
        assert_close(actual, expected.to(device, actual.dtype), equal_nan=True)

    for how, function in INTO_SLOTS.items():
        expected, options = function(groups), {"unbiased": False} if how == "std" else {}
        scatter = getattr(ops, f"scatter_{how}")
        results = [
            scatter(mixed, i, 0, **options) for i in (index, index[:, None].repeat(1, width))
        ]
        if how in ("sum", "mean", "min", "max"):
            results += [getattr(ops, f"segment_{how}_coo")(src, ordered)]
            results += [getattr(ops, f"segment_{how}_csr")(src, ptr)]
        if how in ("min", "max"):
            expected, first = expected[0], expected[1].to(device)
            places = [first * size + slots[:, None]] * 2 + [first + ptr[:-1, None]] * 2
            assert_close([arg for _, arg in results], places)
            results = [values for values, _ in results]
        if how in ("sum", "mean", "min", "max"):
            results += [ops.segment_csr(src, ptr, reduce=how)]
            results += [fused_scatter_reduce(mixed, index, size, [how])]
        if how in ("sum", "mul", "min", "max"):  # The first row of each group as `out`.
            results += [ops.scatter(mixed[size:], index[size:], 0, mixed[:size].clone(), None, how)]
        for result in results:
            agree(result, expected)
    for how, function in INTO_ROWS.items():
        agree(getattr(ops, f"scatter_{how}")(mixed, index, 0), function(groups).flatten(0, 1))
    agree(ops.softmax_csr(src, ptr), INTO_ROWS["softmax"](groups).transpose(0, 1).flatten(0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_short_group(anywhere, dtype, width):
    for length in 1, 2, 3:
        every = torch.tensor(list(itertools.product(VALUES, repeat=length)), dtype=torch.float64).T
        check(torch.stack([every.roll(column, 1) for column in range(width)], 2), dtype, anywhere)


@pytest.mark.slow
@given(
    dtype=floats,
    width=st.sampled_from(WIDTHS[:-1]),
    length=st.sampled_from([33, 200, 1024, 2500]),
    generator=generators,
)
def test_anywhere_in_long_groups(anywhere, dtype, width, length, generator):
    """Long enough to be shared among lanes, chunks and threads. The first group is masked."""
    groups = torch.randint(-1, 2, (length, 5, width), generator=generator).double()
    groups[:, 0] = -INF
    for _ in range(2):
        rows = torch.randint(length, (1, 5, width), generator=generator)
        values = torch.tensor(VALUES).double()[torch.randint(6, rows.shape, generator=generator)]
        groups.scatter_(0, rows, values)
    check(groups, dtype, anywhere)
