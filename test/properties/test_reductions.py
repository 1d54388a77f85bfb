"""The scatter, segment and gather ops, against dense masks in float64.

Both backends share most of their code here, so each is held to the masks and not to the other.
"""

import math

import pytest
import torch
from agreement import assert_agrees, assert_matches
from hypothesis import given
from hypothesis import strategies as st
from reductions import slots_of
from strategies import (
    FLOATS,
    INTEGERS,
    are_ids,
    corrupted,
    floats,
    generators,
    indices,
    laid_out,
    sizes,
    tensors,
    unless_refused,
)
from torch.testing import assert_close

from pyg_lib import ops
from pyg_lib.ops.scatter_reduce import fused_scatter_reduce

pyg = torch.ops.pyg

numbers, integers = st.sampled_from(FLOATS * 2 + INTEGERS), st.sampled_from(INTEGERS)
FAMILIES = {"scatter": "scatter{}", "coo": "segment{}_coo", "csr": "segment{}_csr"}
REDUCTIONS = ["sum", "add", "mean", "min", "max"]
STATISTICS = ["softmax", "log_softmax", "logsumexp", "std"]


class Groups:
    """An index or offsets of one family, for values of `shape`. Half suit the segment kernels."""

    def __init__(self, data, device, family):
        self.data, self.device, self.family = data, device, family
        before = data.draw(st.just([]) | st.lists(sizes(3), max_size=2))
        after = data.draw(st.lists(sizes(3), max_size=2) | st.sampled_from([[4], [17], [2, 32]]))
        self.dim, self.size = len(before), data.draw(sizes(5))
        is_long = not before and data.draw(st.sampled_from([False] * 7 + [True]))
        rows = 1100 if is_long else data.draw(sizes(12))
        self.rows = rows if self.size or family == "csr" else 0
        self.shape, self.slots_shape = ([*before, n, *after] for n in (self.rows, self.size))

        def broadcast(sides):
            return [data.draw(st.sampled_from([side, 1])) for side in sides]

        shape, count = [*broadcast(before), self.rows], self.size
        if family == "csr":
            shape[-1], count = self.size + 1, self.rows + 1
        elif family == "scatter" and data.draw(st.booleans()):
            shape = [self.rows]
        elif family == "scatter":
            shape += broadcast(after[: data.draw(st.integers(0, 2))])
        dtypes = st.sampled_from([t for t in INTEGERS if count <= torch.iinfo(t).max])
        self.index = data.draw(indices(shape, count, dtypes, device, is_sorted=family != "scatter"))

    def new(self, shape, dtype, whole=True):
        return self.data.draw(tensors(shape, dtype, self.device, whole))

    def corrupt(self):
        self.index = self.data.draw(corrupted(self.index, self.bound()))

    def bound(self):
        return self.rows if self.family == "csr" else self.size

    def accept(self):
        """Follows a corrupted index that an op took. That must be one that the manual allows."""
        assert self.index.dtype in INTEGERS
        if self.family != "scatter":
            self.dim = max(self.index.dim() - 1, 0)
            self.rows = self.shape[self.dim]
        if self.family == "csr":
            self.size = max(self.index.size(-1) - 1, 0)
            assert (self.index.long().diff() >= 0).all() or 0 in self.shape
        assert are_ids(self.index, self.bound() + (self.family == "csr")) or 0 in self.shape

    def call(self, op, src, out=None, **options):
        if self.family == "csr":
            return op(src, self.index, out, **options)
        dim = [self.dim] * (self.family == "scatter")
        return op(src, self.index, *dim, out, self.size, **options)

    def mask(self):
        """Whether a position is in a slot, with the slots as a new axis before `dim`."""
        slots = self.index.cpu().long()
        if self.family == "csr":
            slots = slots_of(slots, self.rows)
        elif self.family == "scatter" and slots.dim() == 1:
            slots = slots[(None,) * self.dim]
        slots = slots[(..., *[None] * (len(self.shape) - slots.dim()))].expand(self.shape)
        each = torch.arange(self.size).view(-1, *[1] * (len(self.shape) - self.dim))
        return slots.unsqueeze(self.dim) == each

    def members(self, src, others):
        return src.unsqueeze(self.dim).where(self.mask(), others)

    def spread(self, values):
        return values.unsqueeze(self.dim + 1).where(self.mask(), 0).sum(self.dim)

    def extreme(self, src, how):
        """The values, and their first positions."""
        axis, sign = self.dim + 1, 1 if how == "max" else -1
        members = self.members(sign * src, -torch.inf)
        none = members.sum(axis, keepdim=True).detach().fill_(-1e9)
        values, arg = torch.cat([members, none], axis).max(axis)
        return (sign * values).where(arg < self.rows, 0), arg

    def reduce(self, src, how, old=None, is_whole=False):
        axis = self.dim + 1
        if how in ("min", "max"):
            values, arg = self.extreme(src, how)
            if old is None:
                return values
            return values.where(
                (arg < self.rows) & (values > old if how == "max" else values < old), old
            )
        if how == "mul":
            factors = self.members(src, 1)
            return factors.prod(axis) * (1 if old is None else old)
        sums = self.members(src, 0).sum(axis) + (0 if old is None else old)
        if how != "mean":
            return sums
        lengths = self.mask().sum(axis).clamp(min=1)
        return sums.div(lengths, rounding_mode="floor" if is_whole else None)

    def statistic(self, src, how):
        lengths = self.mask().sum(self.dim + 1)
        if how == "std":
            squares = self.reduce((src - self.spread(self.reduce(src, "mean"))).square(), "sum")
            variance = squares / (lengths - 1).clamp(min=1)
            return variance.where(variance > 0, 1).sqrt().where(variance > 0, 0)
        logs = self.reduce(src.exp(), "sum").where(lengths > 0, 1).log()
        if how == "logsumexp":
            return logs
        shifted = src - self.spread(logs)
        return shifted if how == "log_softmax" else shifted.exp() * self.mask().any(self.dim)


def values_of(result):
    return result[0] if isinstance(result, tuple) else result


def reductions_of(family):
    return st.sampled_from(REDUCTIONS + ["mul"] * (family == "scatter"))


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data(), dtype=numbers, has_out=st.booleans())
def test_reductions(anywhere, family, data, dtype, has_out):
    groups, how = Groups(data, anywhere, family), data.draw(reductions_of(family))
    src = groups.new(groups.shape, dtype)
    if how == "mul" and groups.rows > 12:  # The product would overflow.
        src = src.clamp(max=1).sign()
    out = groups.new(groups.slots_shape, dtype) if has_out else None
    old = out if out is None else out.to("cpu", torch.float64, copy=True)
    named, front = (getattr(ops, FAMILIES[family].format(part)) for part in (f"_{how}", ""))

    if how in ("min", "max"):
        assert_close(groups.call(named, src)[1].cpu(), groups.extreme(src.cpu().double(), how)[1])
    op, options = data.draw(st.sampled_from([(named, {}), (front, {"reduce": how})]))
    assert_agrees(
        data,
        lambda src: values_of(groups.call(op, src, out, **options)),
        lambda src: groups.reduce(src, how, old, not dtype.is_floating_point),
        [src],
        roundings=1 + has_out,
    )


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data(), dtype=numbers)
def test_reductions_over_corrupted_groups(anywhere, family, data, dtype):
    groups = Groups(data, anywhere, family)
    src = groups.new(groups.shape, dtype).sign()
    groups.corrupt()
    for how in ["sum", "mean", "min", "max"] + ["mul"] * (family == "scatter"):
        name = FAMILIES[family].format(f"_{how}")
        op = getattr(data.draw(st.sampled_from([ops, pyg])), name)
        if (out := unless_refused(name, groups.call, op, src)) is not None:
            groups.accept()
            if out_size := values_of(out).numel():
                expected = groups.reduce(src.cpu().double(), how, None, not dtype.is_floating_point)
                assert out_size == expected.numel()
                assert_matches(values_of(out), expected)


@given(st.data(), st.sampled_from(["scatter", "coo"]))
def test_the_number_of_slots_follows_from_the_index(anywhere, data, family):
    groups = Groups(data, anywhere, family)
    src = groups.new(groups.shape, torch.float32)
    groups.size = None
    out = groups.call(getattr(ops, FAMILIES[family].format("_sum")), src)
    groups.size = max(groups.index.flatten().tolist(), default=-1) + 1
    assert_matches(out, groups.reduce(src.cpu().double(), "sum"))


@pytest.mark.parametrize("family", ["coo", "csr"])
@given(data=st.data(), dtype=numbers)
def test_gathers(anywhere, family, data, dtype):
    groups, op = Groups(data, anywhere, family), getattr(ops, f"gather_{family}")
    out = groups.new(groups.shape, dtype)
    old, is_covered = out.to("cpu", torch.float64, copy=True), groups.mask().any(groups.dim)
    if family == "coo" and data.draw(st.booleans()):
        out = None
    assert_agrees(
        data,
        # With no slots, `out` comes back untouched and so outside the graph.
        lambda src: op(src, groups.index, out) + 0 * src.sum(),
        lambda src: groups.spread(src).where(is_covered, old),
        [groups.new(groups.slots_shape, dtype)],
    )


@pytest.mark.parametrize("family", ["coo", "csr"])
@given(data=st.data(), dtype=numbers)
def test_gathers_over_corrupted_groups(anywhere, family, data, dtype):
    groups, name = Groups(data, anywhere, family), f"gather_{family}"
    src = groups.new(groups.slots_shape, dtype)
    groups.corrupt()
    if (out := unless_refused(name, getattr(ops, name), src, groups.index)) is not None:
        groups.shape, groups.size = list(out.shape), src.size(max(groups.index.dim() - 1, 0))
        groups.accept()
        if out.numel():
            assert_matches(out, groups.spread(src.cpu().double()))


def call_statistic(groups, how, src):
    if groups.family == "csr":
        return ops.softmax_csr(src, groups.index, groups.dim)
    eps = {"eps": 0} if "log" in how else {}
    return getattr(ops, f"scatter_{how}")(
        src, groups.index, groups.dim, dim_size=groups.size, **eps
    )


@pytest.mark.parametrize("family", ["scatter", "csr"])
@given(data=st.data(), dtype=floats)
def test_statistics(anywhere, family, data, dtype):
    groups = Groups(data, anywhere, family)
    how = "softmax" if family == "csr" else data.draw(st.sampled_from(STATISTICS))
    assert_agrees(
        data,
        lambda src: call_statistic(groups, how, src),
        lambda src: groups.statistic(src, how),
        # The slope of a deviation near 0 would magnify any rounding.
        [groups.new(groups.shape, dtype, whole=how == "std")],
        roundings=3,  # A gradient starts from the rounded result.
        scale=math.sqrt(math.prod(groups.shape)) * math.log(groups.rows + 3),
    )


@pytest.mark.parametrize("family", ["scatter", "csr"])
@given(data=st.data())
def test_statistics_over_corrupted_groups(anywhere, family, data):
    groups = Groups(data, anywhere, family)
    src, dim = groups.new(groups.shape, torch.float64), groups.dim
    if family == "csr":
        groups.index = (
            groups.index.new_zeros(1) if 0 in groups.index.shape else groups.index[(0,) * dim]
        )
    groups.corrupt()
    for how in ["softmax"] if family == "csr" else STATISTICS:
        name = "softmax_csr" if family == "csr" else f"scatter_{how}"
        if (out := unless_refused(name, call_statistic, groups, how, src)) is not None:
            if family == "csr" and groups.index.dim() == 1:
                groups.index = groups.index[(None,) * dim]
            groups.accept()
            if out.numel():
                assert_close(out.cpu(), groups.statistic(src.cpu(), how))


@given(st.data(), sizes(12), sizes(5), sizes(5), st.booleans())
def test_softmax_csr_backward(anywhere, data, rows, size, width, is_corrupted):
    ptr = data.draw(indices((size + 1,), rows + 1, integers, anywhere, is_sorted=True))
    src, grad = (data.draw(tensors((rows, width), torch.float64, anywhere)) for _ in range(2))
    out = ops.softmax_csr(src, ptr)
    ptr = data.draw(corrupted(ptr, rows)) if is_corrupted else ptr
    result = unless_refused("softmax_csr_backward", pyg.softmax_csr_backward, out, grad, ptr)
    assert result is not None or is_corrupted
    if result is not None:
        assert are_ids(ptr, rows + 1)
        slots = slots_of(ptr, rows).to(anywhere)
        together = ((slots == slots[:, None]) & (slots >= 0)).double()
        assert_close(result, out * (grad - together @ (out * grad)))


class Rows(Groups):
    """A matrix, and a vector of slots for its rows."""

    def __init__(self, data, device):
        self.data, self.device, self.family, self.dim = data, device, "scatter", 0
        self.size, width = data.draw(sizes(5)), data.draw(sizes(5) | st.just(17))
        self.rows = data.draw(sizes(12)) if self.size else 0
        self.shape, self.slots_shape = [self.rows, width], [self.size, width]
        self.index = self.draw_index()

    def draw_index(self):
        return self.data.draw(indices((self.rows,), self.size, integers, self.device))


@given(st.data(), floats, st.permutations(["sum", "mean", "min", "max"]), st.integers(2, 4))
def test_fused_scatter_reduce(anywhere, data, dtype, names, count):
    rows, names = Rows(data, anywhere), names[:count]
    src = rows.new(rows.shape, dtype)

    def fused(src):
        return fused_scatter_reduce(src, rows.index, rows.size, names)

    def oracle(src):
        return torch.cat([rows.reduce(src, how) for how in names], 1)

    assert_agrees(data, fused, oracle, [src], roundings=count, scale=2 * math.sqrt(src.numel()))
    rows.corrupt()
    if (out := unless_refused("fused_scatter_reduce", fused, src)) is not None:
        rows.accept()
        assert_matches(out, oracle(src.cpu().double()))


@given(st.data(), floats, st.sampled_from(["add", "sub", "mul", "div"]), st.booleans())
def test_sampled(anywhere, data, dtype, how, picks_right):
    rows, op = Rows(data, anywhere), getattr(ops, f"sampled_{how}")
    right_index = rows.draw_index() if picks_right else None
    left = rows.new(rows.slots_shape, dtype)
    right = rows.new(rows.slots_shape if picks_right else rows.shape, dtype)
    right.masked_fill_(right == 0, 1)

    def sampled(left, right):
        return op(left, right, rows.index, right_index)

    def oracle(left, right):
        right = right[right_index.cpu().long()] if picks_right else right
        return getattr(torch, how)(left[rows.index.cpu().long()], right)

    assert_agrees(data, sampled, oracle, [left, right])
    rows.corrupt()
    if (out := unless_refused(f"sampled_{how}", sampled, left, right)) is not None:
        rows.accept()
        if out.numel():
            assert_matches(out, oracle(left.cpu().double(), right.cpu().double()))


@given(st.data(), integers, sizes(20) | st.sampled_from([300, 5000]), generators)
def test_index_sort(anywhere, data, dtype, length, generator):
    limits = torch.iinfo(dtype)
    ends = st.sampled_from([limits.min, 0, 3, limits.max]) | st.integers(limits.min, limits.max)
    low, high = sorted(data.draw(st.tuples(ends, ends)))
    keys = (
        torch.randint(low, high, (length,), generator=generator)
        if low < high
        else torch.full((length,), low)
    )
    keys[::7] = high
    keys = data.draw(laid_out(keys.to(dtype), anywhere))
    hint = data.draw(st.none() | ends)
    assert_close(ops.index_sort(keys, hint), tuple(keys.sort(stable=True)))

    keys = data.draw(corrupted(keys, 3))
    if (out := unless_refused("index_sort", pyg.index_sort, keys, hint)) is not None:
        assert_close(out, tuple(keys.sort(stable=True)))


@given(st.data(), st.sampled_from(["scatter", "csr"]), st.sampled_from(["groups", "x", "counts"]))
def test_the_registered_ops_over_groups(anywhere, data, family, victim):
    """Compiled graphs call these with [A, rows, K] or [rows, K]; anyone else, with anything."""
    groups = Groups(data, anywhere, family)
    copies, width = data.draw(st.tuples(sizes(2), sizes(5)))
    lead = [copies] * data.draw(st.integers(0, 1))
    if family == "csr":
        shape = [*lead[: data.draw(st.integers(0, 1))], groups.size + 1]
    else:
        shape = [data.draw(sizes(2)), groups.rows, data.draw(st.sampled_from([1, width, 2]))]
    count = groups.bound() + (family == "csr")
    groups.index = data.draw(indices(shape, count, device=anywhere, is_sorted=family == "csr"))
    dtype, counts = torch.float64, [groups.rows, groups.size]
    if victim == "groups":
        groups.corrupt()
    elif victim == "x":
        dtype = data.draw(st.sampled_from([torch.int32, torch.bool, torch.complex64]))
    else:
        counts[data.draw(st.integers(0, 1))] = data.draw(st.sampled_from([-1, 0, 1, 7]))
    index, (rows, size) = groups.index, counts
    x = groups.new([*lead, groups.rows, width], torch.float64).sign().to(dtype)
    slots = groups.new([*lead, groups.size, width], torch.float64).to(dtype)

    groups.family = "csr" if index.dim() < 3 else "scatter"
    groups.index = index[None] if index.dim() == 1 and not index.is_sparse else index
    groups.shape, groups.dim, (groups.rows, groups.size) = [*(lead or [1]), rows, width], 1, counts
    for op, given_values, oracle in [
        (pyg._group_total, x, lambda x: groups.reduce(x, "sum")),
        (pyg._group_product, x, lambda x: groups.reduce(x, "mul")),
        (pyg._group_extreme, x, lambda x: groups.reduce(x, "min")),
        (pyg._group_extreme_value, x, lambda x: groups.reduce(x, "min")),
        (pyg._group_softmax, x, lambda x: groups.statistic(x, "softmax")),
        (pyg._group_peak, x, lambda x: groups.reduce(x, "max")),
        (pyg._group_spread, slots, groups.spread),
    ]:
        out = unless_refused("op", op, given_values, index, rows, size, False, "op", "index")
        if out is not None and (out := values_of(out)).numel():
            groups.accept()
            expected = oracle(given_values.cpu().double()[(None,) * (not lead)]).view(out.shape)
            if op is pyg._group_peak:  # That of no rows is left open.
                out = out.cpu().where(groups.mask().any(2).view(out.shape), 0)
            assert_matches(out, expected)


@given(st.data(), sizes(6), sizes(5))
def test_the_registered_ops_on_ids(anywhere, data, length, count):
    ids = data.draw(
        corrupted(data.draw(indices((length,), count, integers, anywhere, True)), count)
    )
    count = data.draw(st.sampled_from([count, count, count, -1, 2**31 - 1, 2**32 + 1]))
    if (out := unless_refused("op", pyg._checked_ids, "op", "ids", ids, count)) is not None:
        assert are_ids(ids, count)
        assert out.tolist() == ids.tolist()
    if (ptr := unless_refused("op", pyg._offsets_of, "op", "ids", ids, count)) is not None:
        assert torch.repeat_interleave(ptr.diff()).tolist() == ids.tolist()
