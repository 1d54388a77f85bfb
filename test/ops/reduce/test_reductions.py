"""The values of the scatter, segment and gather ops."""

from functools import partial

import numpy
import pytest
import torch
from oracle import Precision, poison_allocator, using_threads
from reductions import loop_reduce, skewed_offsets, slots_of
from torch.testing import assert_close

from pyg_lib import ops
from pyg_lib._kernels import cpu, cuda
from pyg_lib._kernels.reference import scan
from pyg_lib.ops.scatter_reduce import fused_scatter_reduce

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
HOWS = ["sum", "mean", "min", "max"]
NAN, INF = torch.nan, torch.inf


def small(shape, dtype, device):
    """Whole numbers whose sums, and the products of a few, are exact in every dtype."""
    return torch.randint(0 if dtype == torch.uint8 else -2, 3, shape, device=device).to(dtype)


def agree(result, expected, src):
    if isinstance(expected, tuple):
        assert torch.equal(result[1].cpu(), expected[1])
        result, expected = result[0], expected[0]
    assert_close(result, expected.to(src.device, src.dtype), equal_nan=True)
    assert result.is_contiguous()


@pytest.fixture
def always_sort(monkeypatch):
    """Sends even a small index to the segment kernels."""
    for backend in cpu, cuda:
        for name in "least_to_sort_for_sum", "least_to_sort":
            monkeypatch.setattr(backend.groups.Groups, name, (0, 0))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("how", [*HOWS, "mul"])
def test_scatter_with_every_shape_of_index(anywhere, how, dtype):
    op = getattr(ops, f"scatter_{how}")
    for shape, dim, index_shape in [
        ((9,), -1, (9,)),
        ((9, 5), 0, (9,)),
        ((3, 9), -1, (9,)),
        ((2, 9, 3), 1, (9,)),
        ((2, 9, 3), 1, (2, 9)),
        ((2, 9, 3), -2, (1, 9, 3)),
        ((2, 5, 3), 1, (2, 1, 3)),
        ((2, 3, 4, 2), 2, (1, 3, 4)),
        ((6, 2, 3), 0, (6, 2, 3)),
    ]:
        src = small(shape[::-1], dtype, anywhere).permute(*reversed(range(len(shape))))
        index, axis = torch.randint(5, index_shape, device=anywhere), dim % len(shape)
        aligned = (1,) * axis + index_shape if len(index_shape) == 1 else index_shape
        full = index.view(*aligned, *[1] * (len(shape) - len(aligned))).expand(shape)
        expected = loop_reduce(how, src, full, axis, 6)
        for given in index, index.int(), index.to(torch.uint8), full:
            agree(op(src, given, dim, dim_size=6), expected, src)
        agree(op(src, index, dim), loop_reduce(how, src, full, axis, int(index.max()) + 1), src)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("how", HOWS)
def test_segments_with_every_shape_of_offsets(anywhere, how, dtype):
    csr, coo = (getattr(ops, f"segment_{how}_{form}") for form in ("csr", "coo"))
    for shape, leading in [((9,), ()), ((9, 2, 3), ()), ((2, 9), (2,)), ((2, 3, 9, 2), (1, 3))]:
        src, dim = small(shape, dtype, anywhere), len(leading)
        trailing = (..., *[None] * (len(shape) - dim - 1))
        indptr = torch.randint(10, (*leading, 5)).sort().values
        expected = loop_reduce(how, src, slots_of(indptr, 9)[trailing].expand(shape), dim, 4)
        for given in indptr, indptr.int():
            agree(csr(src, given.to(anywhere)), expected, src)
        index = torch.randint(5, (*leading, 9)).sort().values
        expected = loop_reduce(how, src, index[trailing].expand(shape), dim, 6)
        agree(coo(src, index.to(anywhere), dim_size=6), expected, src)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3, 8, 64, 300])
@pytest.mark.parametrize("dtype", FLOATS)
def test_hubs_and_runs_of_empty_segments(anywhere, always_sort, dtype, width):
    """Against torch's kernels in float64, by offsets and by a shuffled index."""
    rows, size, precision = 12_000, 700, Precision(str(dtype).removeprefix("torch."))
    indptr = skewed_offsets(rows, size, anywhere)
    slots = slots_of(indptr.cpu(), rows).to(anywhere)
    src = precision.randn(rows, width + 8, device=anywhere)[:, :width].add_(1)
    order = (slots >= 0).nonzero().flatten()
    order = order[torch.randperm(len(order))]
    index, shuffled = slots[order], src[order]

    def expected(how):
        zeros = shuffled.new_zeros(size, width, dtype=torch.float64)
        full = index[:, None].expand_as(shuffled)
        return zeros.scatter_reduce(0, full, shuffled.double(), how, include_self=False)

    poison_allocator(anywhere)
    for how in "sum", "mean":
        precision.assert_close(ops.segment_csr(src, indptr, reduce=how), expected(how))
        precision.assert_close(ops.scatter(shuffled, index, 0, None, size, how), expected(how))
    for how in "min", "max":
        for x, where, (values, arg) in [
            (src, slots, getattr(ops, f"segment_{how}_csr")(src, indptr)),
            (shuffled, index, getattr(ops, f"scatter_{how}")(shuffled, index, 0, None, size)),
        ]:
            assert torch.equal(values.double(), expected(f"a{how}"))
            assert torch.equal(values, ops.segment_csr(src, indptr, reduce=how))
            is_best = (x == values[where]) & (where >= 0)[:, None]
            positions = torch.arange(len(x), device=anywhere)[:, None].where(is_best, len(x))
            full = where.clamp(min=0)[:, None].expand_as(x)
            assert torch.equal(
                arg, torch.full_like(arg, len(x)).scatter_reduce(0, full, positions, "amin")
            )

    powers = (shuffled.double() - expected("amax")[index]).exp()
    softmax = powers / powers.new_zeros(size, width).index_add(0, index, powers)[index]
    precision.assert_close(ops.scatter_softmax(shuffled, index, 0, size), softmax)
    in_place = softmax.new_zeros(rows, width).index_copy(0, order, softmax)
    precision.assert_close(ops.softmax_csr(src, indptr), in_place)

    values = src[:size]
    spread = ops.gather_csr(values, indptr)
    assert torch.equal(spread, values[slots].where(slots[:, None] >= 0, 0)[: len(spread)])


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("how", [*HOWS, "mul"])
def test_narrow_rows_in_several_runs(how, width):
    """Enough rows for several threads, and values that tie."""
    torch.manual_seed(0)
    index, op = torch.randint(5000, (70_001,)), getattr(ops, f"scatter_{how}")
    src = small((len(index), width), torch.float32, "cpu")
    expected = loop_reduce(how, src, index[:, None].expand_as(src), 0, 5001)
    agree(op(src, index, 0, dim_size=5001), expected, src)
    assert torch.equal(ops.gather_coo(src[:5000], index), src[index])

    src, results = torch.randn(src.shape), []
    for threads in 1, 3:
        with using_threads(threads):
            results.append(op(src, index, 0))
    assert_close(*results, rtol=0, atol=0)

    index[-1] = 5000
    with using_threads(3), pytest.raises(RuntimeError, match=f"scatter_{how}: 'index'.* 5000"):
        op(src, index, 0, dim_size=5000)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("size", [1, 3, 5000, 200_000])
def test_a_sorted_index_in_several_runs(size, dtype):
    """Slots that span several threads' rows, or lie empty between them."""
    torch.manual_seed(0)
    index, ones = torch.randint(1, size + 1, (70_001,), dtype=dtype).sort()[0], torch.ones(70_001)
    with using_threads(3):
        counts = ops.segment_sum_coo(ones, index, dim_size=size + 2)
        assert torch.equal(counts.long(), index.bincount(minlength=size + 2))
        for row in 0, 100, 2**14 - 1, 2**14, 70_000:
            for bad in torch.iinfo(dtype).min, -1, 0 if row else size + 1, torch.iinfo(dtype).max:
                damaged = index.index_fill(0, torch.tensor(row), bad)
                with pytest.raises(RuntimeError, match="segment_sum_coo: 'index' must"):
                    ops.segment_sum_coo(ones, damaged, dim_size=size + 2)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_first_nan_wins_and_infinities_count(anywhere, dtype, width):
    lowest = torch.finfo(dtype).min
    values = [NAN, 1, 1, NAN, NAN, -INF, -INF, lowest, NAN, INF, -INF]
    src = torch.tensor(values, dtype=dtype, device=anywhere)[:, None].repeat(1, width)
    index = torch.tensor([0, 0, 0, 1, 1, 2, 2, 3, 5, 5, 5], device=anywhere)
    for how in "min", "max":
        expected = loop_reduce(how, src, index[:, None].expand_as(src), 0, 6)
        agree(getattr(ops, f"scatter_{how}")(src, index, 0), expected, src)
        agree(getattr(ops, f"segment_{how}_coo")(src, index), expected, src)
        agree(ops.segment_coo(src, index, reduce=how), expected[0], src)


def test_the_extremes_of_integers_win(anywhere):
    src = torch.tensor([-128, 127], dtype=torch.int8, device=anywhere)
    for op in ops.scatter_min, ops.scatter_max:
        values, arg = op(src, torch.tensor([1, 0], device=anywhere))
        assert (values.tolist(), arg.tolist()) == ([127, -128], [1, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8])
def test_a_mean_counts_exactly_in_a_narrow_dtype(anywhere, dtype):
    src = torch.full((5000,), 100, dtype=dtype, device=anywhere)
    index = torch.zeros(5000, dtype=torch.int64, device=anywhere)
    for op in ops.scatter_mean, ops.segment_mean_coo:
        assert op(src, index).tolist() == op(src, index, out=src.new_zeros(1)).tolist() == [100]


def test_a_mean_of_integers_whose_sum_overflows(anywhere):
    most = torch.iinfo(torch.int64).max
    groups = [[1_700_000_000_000_000_000 + i for i in range(6)], [most] * 3, [-most - 1, -most] * 2]
    src = torch.tensor([value for group in groups for value in group], device=anywhere)
    index = torch.tensor([0] * 6 + [1] * 3 + [2] * 4, device=anywhere)
    indptr, olds = index.new_tensor([0, 6, 9, 13]), [most, -7, 5]
    for op, slots in (
        (ops.scatter_mean, index),
        (ops.segment_mean_coo, index),
        (ops.segment_mean_csr, indptr),
    ):
        assert op(src, slots).tolist() == [sum(group) // len(group) for group in groups]
        expected = [(old + sum(g)) // len(g) for old, g in zip(olds, groups, strict=True)]
        assert op(src, slots, out=src.new_tensor(olds)).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dim"), [((20_000_000,), 0), ((2, 9_000_000), 1), ((2_000_000, 8), 0)]
)
def test_one_slot_of_millions_of_rows(anywhere, shape, dim):
    src = torch.rand(shape, device=anywhere).div_(64).add_(0.1)
    index, exact = src.new_zeros(shape[dim], dtype=torch.int64), src.double()
    close = partial(assert_close, rtol=2e-6, atol=0, check_dtype=False)
    for name in "sum", "mean", "std", "logsumexp":
        close(
            getattr(ops, f"scatter_{name}")(src, index, dim).squeeze(dim), getattr(exact, name)(dim)
        )
    close(ops.scatter_softmax(src, index, dim), exact.softmax(dim))
    close(ops.softmax_csr(src, index.new_tensor([0, len(index)]), dim), exact.softmax(dim))
    factors = 1 + (src - src.mean()) / 16
    close(ops.scatter_mul(factors, index, dim).squeeze(dim), factors.double().prod(dim))


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
@pytest.mark.parametrize("how", [*HOWS, "mul"])
def test_under_deterministic_algorithms(anywhere, deterministic, how, dtype):
    for shape, index_shape in ((9, 2), (9, 1)), ((9, 2), (9, 2)), ((0, 2), (0, 1)):
        src, index = small(shape, dtype, anywhere), torch.randint(4, index_shape, device=anywhere)
        expected = loop_reduce(how, src, index.expand(shape), 0, 5)
        agree(getattr(ops, f"scatter_{how}")(src, index, 0, None, 5), expected, src)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("width", [1, 6, 72])
def test_a_product_of_many_rows(anywhere, dtype, width):
    src = torch.randint(2, (3_000, width), device=anywhere).mul(2).sub(1).to(dtype)
    src[::100] *= 2
    index = (torch.rand(3_000, device=anywhere) ** 4 * 50).long()
    expected = torch.stack([src[index == slot].double().prod(0) for slot in range(60)])
    for given in index, index[:, None].repeat(1, width):
        assert torch.equal(ops.scatter_mul(src, given, 0, None, 60).double(), expected)


@pytest.mark.parametrize("rows", [0, 1, 2, 37])
def test_the_product_in_a_fixed_order(rows):
    src, index = small((2, rows, 3), torch.float64, "cpu"), torch.randint(9, (1, rows, 3))
    agree(scan.product(src, index, 10), loop_reduce("mul", src, index.expand_as(src), 1, 10), src)


@pytest.mark.parametrize(
    "count", [torch.tensor(3), torch.tensor([3], dtype=torch.int16), numpy.int32(3)]
)
def test_whatever_has_an_index_is_a_count(anywhere, count):
    src, index = torch.ones(2, 1, device=anywhere), torch.tensor([0, 1], device=anywhere)
    for op in ops.scatter_sum, ops.scatter_logsumexp, ops.scatter_std:
        assert op(src, index, 0, dim_size=count).shape == (3, 1)
    assert ops.segment_max_coo(src, index, dim_size=count)[0].tolist() == [[1], [1], [0]]
    assert fused_scatter_reduce(src, index, count, ["sum", "max"]).shape == (3, 2)


@pytest.mark.parametrize(
    ("how", "expected", "arg"),
    [
        ("sum", [-1, 5, 10], None),
        ("mul", [0, 5, 32], None),
        ("mean", [-1, 5, 5], None),
        ("min", [-3, 5, 2], [0, 4, 2]),
        ("max", [2, 5, 4], [4, 4, 4]),
    ],
)
def test_out_takes_part_and_is_returned(anywhere, how, expected, arg):
    src, index = (torch.tensor(v, device=anywhere) for v in ([-3, 0, 2, 4], [0, 0, 2, 2]))
    indptr = torch.tensor([0, 2, 2, 4], device=anywhere)
    forms = [
        (f"scatter_{how}", index),
        (f"segment_{how}_coo", index),
        (f"segment_{how}_csr", indptr),
    ]
    for name, groups in forms[: 1 if how == "mul" else 3]:
        for op in getattr(ops, name), getattr(torch.ops.pyg, name):
            memory = torch.tensor([2, 9, 5, 9, 4, 9], device=anywhere)
            out = memory[::2]
            result = op(src, groups, out=out)
            assert (result[0] if arg else result) is out
            assert memory.tolist() == [expected[0], 9, expected[1], 9, expected[2], 9]
            assert arg is None or result[1].tolist() == arg
    out = src.new_tensor([2, 5, 4])
    assert ops.scatter(src, index, out=out, reduce=how).tolist() == out.tolist() == expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int16])
def test_gathers(anywhere, dtype):
    def tensor(values):
        return torch.tensor(values, device=anywhere)

    src = tensor([[1, 2, 3], [4, 5, 6]]).to(dtype)
    assert ops.gather_coo(src, tensor([1, 0, 1])).tolist() == [[4, 5, 6], [1, 2, 3], [4, 5, 6]]
    assert ops.gather_coo(src, tensor([[0, 0], [1, 2]])).tolist() == [[1, 1], [5, 6]]
    assert ops.gather_csr(src[0], tensor([1, 3, 3, 4])).tolist() == [0, 1, 1, 3]
    indptr = tensor([[0, 1, 1, 3], [1, 1, 2, 2]])
    assert ops.gather_csr(src, indptr).tolist() == [[1, 3, 3], [0, 5, 0]]

    out = src.new_full((4, 2), 9).T
    assert ops.gather_csr(src, indptr, out) is out
    assert out.tolist() == [[1, 3, 3, 9], [9, 5, 9, 9]]
    assert ops.gather_coo(src, tensor([[2, 2, 0, 0], [0, 1, 1, 1]]), out) is out
    assert out.tolist() == [[3, 3, 1, 1], [4, 5, 5, 5]]


@pytest.mark.parametrize("shape", [(0,), (0, 8), (0, 0, 3)])
def test_no_rows(anywhere, shape):
    src = torch.ones(shape, device=anywhere, requires_grad=True)
    index = torch.zeros(0, dtype=torch.int64, device=anywhere)
    indptr = index.new_zeros(3)
    for how in HOWS:
        for out, slots in [
            (ops.scatter(src, index, 0, reduce=how), 0),
            (ops.scatter(src, index, 0, dim_size=2, reduce=how), 2),
            (ops.segment_coo(src, index, dim_size=2, reduce=how), 2),
            (ops.segment_csr(src, indptr, reduce=how), 2),
            (ops.segment_csr(src, index, reduce=how), 0),
        ]:
            assert torch.equal(out, src.new_zeros(slots, *shape[1:]))
            assert torch.autograd.grad(out.sum(), src)[0].shape == shape
    for op in ops.gather_coo, ops.gather_csr, ops.softmax_csr:
        assert op(src, index).shape == shape
    assert ops.gather_csr(src, indptr + 1).shape == shape


def test_no_columns(anywhere):
    src, index = torch.ones(4, 0, device=anywhere), torch.tensor([0, 0, 1, 3], device=anywhere)
    for how in HOWS:
        assert ops.scatter(src, index, 0, reduce=how).shape == (4, 0)
        assert ops.segment_csr(src, index, reduce=how).shape == (3, 0)


def test_fused_scatter_reduce(anywhere):
    inputs = torch.tensor([[1, -INF], [3, -INF], [2, 5]], device=anywhere)
    index = torch.tensor([2, 2, 0], device=anywhere)
    out = fused_scatter_reduce(inputs, index, 3, ["mean", "max", "min", "sum"])
    assert out.tolist() == [[2, 5] * 4, [0] * 8, [2, -INF, 3, -INF, 1, -INF, 4, -INF]]
    assert fused_scatter_reduce(inputs, index, 3, ["min"]).tolist() == [[2, 5], [0, 0], [1, -INF]]
    for names in ["sum", "sum"], ["sum", "mul"]:
        with pytest.raises(ValueError, match="'reduce_list' must hold distinct names"):
            fused_scatter_reduce(inputs, index, 3, names)
    with pytest.raises(RuntimeError, match="'inputs' must be floating-point"):
        fused_scatter_reduce(inputs.long(), index, 3, ["sum", "max"])


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int32])
def test_sampled_arithmetic(anywhere, name, dtype):
    left, right = (torch.randint(1, 9, (4, n), device=anywhere).to(dtype).T for n in (6, 3))
    i, j = (
        torch.randint(6, (6,), device=anywhere),
        torch.randint(3, (12,), device=anywhere)[::2].int(),
    )
    op, plain = getattr(ops, f"sampled_{name}"), getattr(torch, name)
    assert torch.equal(op(left, right, i, j), plain(left[i], right[j]))
    assert torch.equal(op(left, right, right_index=j), plain(left, right[j]))
    assert torch.equal(op(left, left), plain(left, left))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("op", ["sum", "mul", "mean", "max"])
def test_an_int32_index_over_wide_rows(anywhere, op, dtype):
    src = torch.randint(1, 4, (5, 32), device=anywhere).to(dtype)
    index = torch.tensor([2, 0, 2, 1, 0], device=anywhere)
    narrow, wide = (ops.scatter(src, i, 0, reduce=op) for i in (index.int(), index))
    assert torch.equal(narrow, wide)


@pytest.mark.parametrize(
    ("how", "old", "value", "expected"),
    [("sum", -40_000, 40_000, 40_000), ("mul", 0.25, 256, 2**14)],
)
def test_out_takes_part_before_the_rounding(anywhere, how, old, value, expected):
    src = torch.full((2,), value, dtype=torch.float16, device=anywhere)
    index = torch.tensor([0, 0], device=anywhere)
    assert ops.scatter(src, index, out=src.new_tensor([old]), reduce=how).item() == expected
