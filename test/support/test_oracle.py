"""The oracle takes a result that is only rounded, and refuses what a broken kernel would give."""

import pytest
import torch
from agreement import assert_matches
from oracle import Precision


def zero_a_row(out, x, weight):
    out[7] = 0


def swap_two_rows(out, x, weight):
    out[[7, 8]] = out[[8, 7]]


def drop_the_last_slice(out, x, weight):
    out[7] = x[7, :-8] @ weight[:-8]


def leave_a_nan(out, x, weight):
    out[7, 0] = torch.nan


@pytest.mark.slow
@pytest.mark.parametrize("damage", [zero_a_row, swap_two_rows, drop_the_last_slice, leave_a_nan])
@pytest.mark.parametrize(("width", "hub"), [(4, 1), (16, 1), (16, 1e4)])
@pytest.mark.parametrize("name", ["bfloat16", "float32"])
def test_one_bad_row_among_many(name, width, hub, damage):
    torch.manual_seed(0)
    precision, x, weight = Precision(name), torch.randn(300_000, 24), torch.randn(24, width)
    x[0] *= hub
    expected = x.double() @ weight.double()
    out = expected.to(precision.dtype)
    precision.assert_close(out, expected)
    damage(out, x, weight)
    for check in precision.assert_close, assert_matches:
        with pytest.raises(AssertionError):
            check(out, expected)
