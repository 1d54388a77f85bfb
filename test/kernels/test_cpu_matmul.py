"""The CPU kernels, on each instruction set of this machine, against a loop in fp64."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import pytest
import torch
from oracle import assert_within, loop_outer, using_threads

from pyg_lib._kernels import cpu, loader, reference
from pyg_lib._kernels.cpu.matmul import segment_matmul, segment_outer, segment_syrk

# For 16 bits, one rounding: half a unit in the last place.
TOLERANCE = {
    torch.float64: 1e-14,
    torch.float32: 2e-6,
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
}
VECTOR_BYTES = {"portable": 16, "avx2": 32, "avx512": 64}

every_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
half_dtypes = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def two_threads():
    torch.manual_seed(0)
    with using_threads(2):
        yield


@pytest.fixture(params=VECTOR_BYTES)
def _isa(request):
    limit = loader.load("cpu").limit_vector_bytes
    wanted = VECTOR_BYTES[request.param]
    if limit(wanted) == wanted:
        yield
    else:
        pytest.skip(f"this CPU has no {request.param}")
    limit(max(VECTOR_BYTES.values()))


every_isa = pytest.mark.usefixtures("_isa")


def problem(sizes, k, m, dtype=torch.float32):
    """x, ptr, weight, bias and the output's gradient."""
    ptr = torch.tensor([0, *accumulate(sizes)])
    shapes = [(sum(sizes), k), (len(sizes), k, m), (len(sizes), m), (sum(sizes), m)]
    x, weight, bias, grad = (torch.randn(shape).to(dtype) for shape in shapes)
    return x, ptr, weight, bias, grad


def kernels(x, ptr, weight, bias, grad):
    return segment_matmul(x, ptr, weight, bias), *segment_outer(x, ptr, grad, True)


def loop(x, ptr, weight, bias, grad):
    x, weight, bias, grad = (tensor.double() for tensor in (x, weight, bias, grad))
    out, outer, sums = (torch.zeros(like.shape).double() for like in (grad, weight, bias))
    for t, (first, end) in enumerate(pairwise(ptr.tolist())):
        out[first:end] = x[first:end] @ weight[t] + bias[t]
        outer[t] = x[first:end].T @ grad[first:end]
        sums[t] = grad[first:end].sum(0)
    return out, outer, sums


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert actual.is_contiguous()
    assert not actual._is_view()
    assert (actual - expected).norm() <= TOLERANCE[actual.dtype] * expected.norm()


def check(*arguments):
    for actual, expected in zip(kernels(*arguments), loop(*arguments), strict=True):
        assert actual.dtype == arguments[0].dtype
        assert_near(actual, expected)


def same_bits(left, right):
    return all(torch.equal(a, b) for a, b in zip(left, right, strict=True))


@every_isa
@every_dtype
@pytest.mark.parametrize(
    ("sizes", "k", "m"),
    [
        (range(15), 32, 32),
        (range(15), 7, 3),
        ([0, 5, 0, 0, 300, 1, 0], 1, 1),
        ([3, 530, 0, 129], 19, 48),
        ([13, 0, 140], 270, 137),
        ([2, 7], 2100, 16),
        ([4200, 3, 0, 2049], 9, 130),
        ([2100], 265, 16),
        ([400, 0, 9], 385, 390),
    ],
    ids=str,
)
def test_shapes(sizes, k, m, dtype):
    check(*problem(sizes, k, m, dtype))


@every_dtype
@pytest.mark.parametrize(
    ("sizes", "k", "m"),
    [([], 4, 4), ([0, 0], 4, 16), ([3, 0, 2500], 0, 16), ([3, 2500], 0, 5), ([3, 2], 4, 0)],
    ids=str,
)
def test_sizes_of_zero(sizes, k, m, dtype):
    check(*problem(sizes, k, m, dtype))


LAYOUTS = {
    "transposed": lambda t: t.mT.contiguous().mT,
    "every_other": lambda t: t.repeat_interleave(2, dim=-1)[..., ::2],
    "odd_offset": lambda t: torch.cat([t[..., :1], t], dim=-1)[..., 1:],
    "one_row": lambda t: t[:1].expand_as(t),
    "one_column": lambda t: t[..., :1].expand_as(t),
    "one_value": lambda t: t.flatten()[0].expand_as(t),
}


@every_isa
@every_dtype
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("k", "m"), [(16, 32), (133, 10)])
def test_strides(k, m, layout, dtype):
    x, ptr, *others = problem([5, 0, 270, 30], k, m, dtype)
    check(LAYOUTS[layout](x), ptr.int(), *map(LAYOUTS[layout], others))


@pytest.mark.parametrize(("sizes", "width"), [([4, 0, 2500], 16), ([4, 0, 400], 385)], ids=str)
def test_without_bias_or_sums_under_autocast(sizes, width):
    x, ptr, weight, bias, grad = problem(sizes, width, width)
    expected_out, expected_outer, _ = loop(x, ptr, weight, 0 * bias, grad)
    with torch.no_grad(), torch.autocast("cpu"):
        out = segment_matmul(x.requires_grad_(), ptr, weight.requires_grad_(), None)
        outer, sums = segment_outer(x, ptr, grad.requires_grad_(), False)
    assert (out.dtype, outer.dtype, sums) == (torch.float32, torch.float32, None)
    assert_near(out, expected_out)
    assert_near(outer, expected_outer)


@every_isa
def test_empty_types_are_exactly_zero():
    x, ptr, _, _, grad = problem([2, 0, 3], 5, 16)
    outer, sums = segment_outer(x.fill_(torch.nan), ptr, grad.fill_(torch.nan), True)
    assert not outer[1].any()
    assert not sums[1].any()


@every_isa
@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7])
def test_long_sums_of_one_value_do_not_drift(value):
    count = 5_000_000
    column = torch.tensor(value).expand(count, 1)
    ones = torch.ones(()).expand(count, 1)
    outer, sums = segment_outer(ones, torch.tensor([0, count]), column, True)
    dot = segment_matmul(ones.T, torch.tensor([0, 1]), column[None], None)
    for total in (outer, sums, dot):
        assert total.item() == pytest.approx(count * value, rel=TOLERANCE[torch.float32])


def test_blas_sums_a_long_type_in_parts():
    check(*problem([17_000], 385, 385))


@every_isa
@every_dtype
@pytest.mark.parametrize("m", [5, 32])
def test_non_finite_values_stay_in_their_places(m, dtype):
    x, _, weight, bias, grad = arguments = problem([4, 9, 2100], 6, m, dtype)
    x[1, 2], x[5, 0], x[2100, 3], grad[6, 1] = torch.nan, torch.inf, -torch.inf, torch.inf
    weight[1, 0, 3], weight[0, 4, 4], bias[2, 0] = 0, torch.inf, torch.nan
    for actual, expected in zip(kernels(*arguments), loop(*arguments), strict=True):
        for kind in (torch.isnan, torch.isposinf, torch.isneginf):
            assert torch.equal(kind(actual), kind(expected))


@every_isa
@half_dtypes
@pytest.mark.parametrize("factor", [1, 1.5, 0.3, -700])
def test_every_16_bit_value_rounds_as_in_torch(factor, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 1, -1)
    scale = torch.tensor([[factor]], dtype=dtype)
    out = segment_matmul(scale, torch.tensor([0, 1]), x, None)
    expected = (x[0].float() * scale.float()).to(dtype)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


@every_isa
@pytest.mark.parametrize("m", [1, 9, 40])
def test_equal_rows_give_equal_bits_in_every_tile(m):
    x, ptr, weight, *_ = problem([7], 50, m)
    out = segment_matmul(x[:1].repeat(7, 1), ptr, weight, None)
    assert torch.equal(out, out[:1].expand_as(out))


@pytest.mark.slow
@every_isa
@every_dtype
@pytest.mark.parametrize(
    "shape", [(3, 2, 2), (2, 7, 4), (5, 5, 5), (2, 3, 8), (2, 9, 33), (2, 130, 3)]
)
def test_small_and_large_blocks(shape, dtype):
    count, k, m = shape
    x, ptr, *_ = problem([1, 0, 50, 4000], count * k, 1, dtype)
    x, weight, grad = x.view(-1, count, k), torch.randn(4, *shape), torch.randn(len(x), count, m)
    for name, other in ("block_matmul", weight.to(dtype)), ("block_outer", grad.to(dtype)):
        expected = getattr(reference.blocks, name)(x.double(), ptr, other.double())
        actual = getattr(cpu.KERNELS.blocks, name)(x, ptr.int(), other)
        assert_within(actual.flatten(1), expected.flatten(1), TOLERANCE[dtype])


@pytest.mark.slow
@every_isa
@every_dtype
@pytest.mark.parametrize("width", [7, 37, 139, 397])
def test_syrk_is_symmetric_whether_or_not_it_mirrors(width, dtype):
    x, ptr, *_ = problem([5, 0, 63, 64, 96, 2100], width, 1, dtype)
    out = segment_syrk(x, ptr)
    assert torch.equal(out, out.mT)
    assert_within(out, loop_outer(x.double(), ptr, x.double()), TOLERANCE[dtype])


def test_integers_are_exact():
    x, ptr, *others = problem([3, 0, 4], 5, 2)
    arguments = ((10 * x).long(), ptr, *((10 * tensor).long() for tensor in others))
    assert same_bits(kernels(*arguments), (tensor.long() for tensor in loop(*arguments)))


def test_offsets_past_32_bits():
    # Only the pages that are touched take up memory.
    x = torch.empty(2**31 + 8, dtype=torch.bfloat16).as_strided((3, 8), (2**30, 1))
    values, *others = problem([1, 2], 8, 8, torch.bfloat16)
    check(x.copy_(values), *others)


def test_same_bits_on_any_number_of_threads():
    arguments = problem([9000, *range(100)], 24, 40)
    expected = kernels(*arguments)
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        assert same_bits(kernels(*arguments), expected)


def test_calls_from_several_threads():
    problems = [problem([3000, *range(50)], 16 + i, 32) for i in range(4)]
    expected = [kernels(*arguments) for arguments in problems]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arguments: kernels(*arguments), problems * 5))
    assert all(map(same_bits, results, expected * 5))


FORKS = """
import os, signal, torch
from pyg_lib._kernels.cpu.matmul import segment_matmul

torch.set_num_threads(2)
x, ptr, weight = torch.ones(900, 400), torch.tensor([0, 100, 900]), torch.ones(2, 400, 400)
x.exp()  # Starts torch's workers.

def run():
    assert set(segment_matmul(x, ptr, weight, None).flatten().tolist()) == {400}

for library_is_loaded in (False, True):
    if os.fork() == 0:
        signal.alarm(60)
        run()
        os._exit(0)
    assert os.wait()[1] == 0, library_is_loaded
    run()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_threads_after_a_fork(pytestconfig):
    subprocess.run([sys.executable, "-c", FORKS], cwd=pytestconfig.rootpath, check=True)
