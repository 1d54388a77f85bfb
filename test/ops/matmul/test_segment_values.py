"""Values and gradients of the segment products against a loop in float64."""

import random

import kernel_family
import pytest
import torch
from oracle import Precision, loop_matmul, loop_outer, offsets, poison_allocator
from segment_cases import check_all, make, restride

from pyg_lib import ops
from pyg_lib.ops import segment_matmul, segment_outer

SIZES = {
    "one": [700],
    "ragged": [129, 0, 1, 63, 64, 65, 0, 0, 300, 127, 128],
    "empty_ends": [0, 0, 500, 31, 0],
    "long_and_short": [3, 5000, 2, 1500, 17],
    "many": random.Random(0).choices([0, 1, 2, 5, 9, 70], k=100),
}
WIDTHS = [
    (1, 1), (3, 7), (7, 3), (16, 16), (32, 32), (24, 40), (64, 64), (100, 50), (50, 100),
    (128, 128), (128, 256), (200, 24), (30, 264), (384, 320), (1025, 33), (33, 1025),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("k", "m"), WIDTHS)
def test_widths_and_sizes(anywhere, precision, k, m):
    # The CPU has no tiles to stress and fewer cores, so it takes one pattern at the large widths.
    few = anywhere.type == "cpu" and k * m > 4096
    for sizes in [SIZES["ragged"]] if few else SIZES.values():
        with kernel_family.as_forced(anywhere, precision, k, m):
            check_all(precision, *make(precision, anywhere, sizes, k, m))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["transposed", "types_inside", "stepped", "padded", 1, 2, 4])
@pytest.mark.parametrize(("k", "m"), [(24, 16), (72, 136)])
def test_strides_and_storage_offsets(anywhere, precision, layout, k, m):
    x, ptr, weight, bias, grad = make(precision, anywhere, SIZES["ragged"], k, m)
    x, weight, bias, grad = (restride(tensor, layout) for tensor in (x, weight, bias, grad))
    check_all(precision, x, ptr, weight, bias, grad)


def test_broadcast_operands(anywhere, precision):
    x, ptr, weight, bias, grad = make(precision, anywhere, SIZES["ragged"], 24, 40)
    # Whole numbers add exactly. Other repeated terms make even `torch.mm` round one way each time.
    x, weight, bias = (tensor[:1].round().expand_as(tensor) for tensor in (x, weight, bias))
    check_all(precision, x, ptr, weight, bias, torch.ones_like(grad[0, 0]).expand_as(grad))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("on_host", [False, True])
def test_forms_of_ptr(anywhere, dtype, on_host):
    precision = Precision("float32")
    x, ptr, weight, bias, grad = make(precision, anywhere, SIZES["ragged"], 8, 8)
    ptr = ptr.to("cpu" if on_host else anywhere, dtype).repeat_interleave(2)[::2]
    check_all(precision, x, ptr, weight, bias, grad)


@pytest.mark.parametrize(("k", "m"), [(5, 9), (64, 128)])
def test_outer(anywhere, precision, k, m):
    a, ptr, _, _, b = make(precision, anywhere, SIZES["long_and_short"], k, m)
    precision.assert_close(segment_outer(a, ptr, b), loop_outer(a.double(), ptr, b.double()))


def test_an_empty_type_has_gradients_of_exactly_zero(anywhere, precision):
    x, ptr, weight, bias, grad = make(precision, anywhere, [2, 0, 3], 16, 16)
    out = segment_matmul(x, ptr, weight.requires_grad_(), bias.requires_grad_())
    poison_allocator(anywhere)
    out.backward(grad)
    assert weight.grad[1].count_nonzero() == 0
    assert bias.grad[1].count_nonzero() == 0


@pytest.mark.parametrize(
    ("sizes", "k", "m"), [([0, 0], 4, 5), ([2, 3], 0, 5), ([2, 3], 4, 0), ([], 4, 5)]
)
def test_sizes_of_zero(anywhere, precision, sizes, k, m):
    x, ptr, weight, bias, grad = make(precision, anywhere, sizes, k, m)
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    poison_allocator(anywhere)
    out = segment_matmul(x, ptr, weight, bias)
    assert torch.equal(out, bias.repeat_interleave(ptr.diff(), dim=0))
    grad_x, grad_weight, grad_bias = torch.autograd.grad(out, leaves, torch.ones_like(grad))
    assert torch.equal(grad_x, torch.zeros_like(x))
    assert torch.equal(grad_weight, torch.zeros_like(weight))
    assert torch.equal(grad_bias, ptr.diff().to(bias).unsqueeze(1).expand_as(bias))


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_non_finite_values_stay_in_their_places(anywhere, precision, value):
    x, ptr, weight, _, b = make(precision, anywhere, [70, 3, 200], 40, 72)
    x[69, 39] = weight[2, 0, 5] = b[73, 1] = value
    expected = loop_matmul(x.double(), ptr, weight.double())
    assert torch.equal(segment_matmul(x, ptr, weight).isfinite(), expected.isfinite())
    expected = loop_outer(x.double(), ptr, b.double())
    assert torch.equal(segment_outer(x, ptr, b).isfinite(), expected.isfinite())


def test_the_largest_float32_stays_finite(anywhere):
    x = torch.full((4, 8), torch.finfo().min, device=anywhere)
    out = segment_matmul(x, offsets([4]), torch.eye(8, device=anywhere).unsqueeze(0) / 2)
    torch.testing.assert_close(out, x / 2, rtol=2e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integers_on_the_cpu(dtype):
    x, weight = torch.randint(4, (9, 3), dtype=dtype), torch.randint(4, (3, 3, 2), dtype=dtype)
    bias, ptr = torch.randint(4, (3, 2), dtype=dtype), offsets([4, 0, 5])
    assert torch.equal(segment_matmul(x, ptr, weight, bias), loop_matmul(x, ptr, weight, bias))
    assert torch.equal(segment_outer(x, ptr, x), loop_outer(x, ptr, x))


@pytest.mark.parametrize(
    ("k", "m"), [(32, 32), (64, 64), (100, 50), (128, 128), (200, 184), (328, 520)]
)
def test_blocks_that_walk_many_tiles_and_types(cuda, precision, k, m):
    sizes = [60_000 // i for i in range(1, 100)] + [0, 0, 1, 31, 128]
    random.Random(1).shuffle(sizes)
    with kernel_family.as_forced(cuda, precision, k, m):
        check_all(precision, *make(precision, cuda, sizes, k, m))


@pytest.mark.parametrize("layout", ["transposed", "padded"])
def test_wide_products_with_strides_and_a_misaligned_bias(cuda, precision, layout):
    x, ptr, weight, bias, grad = make(precision, cuda, [9000, 0, 77, 5000], 392, 264)
    x, grad = restride(x, "padded"), restride(grad, "padded")
    check_all(precision, x, ptr, restride(weight, layout), restride(bias, 1), grad)


def test_wide_products_keep_non_finite_values_within_their_type(cuda, precision):
    x, ptr, weight, _, b = make(precision, cuda, [9001, 3, 5000], 392, 264)
    x[9001], b[9003] = torch.inf, torch.nan
    finite_rows = segment_matmul(x, ptr, weight).isfinite().sum(1)
    assert (finite_rows < 264).nonzero().tolist() == [[9001]]
    assert finite_rows[9001] == 0
    assert segment_outer(x, ptr, b).isfinite().sum((1, 2)).tolist() == [392 * 264, 0, 392 * 264]


def test_more_types_than_a_grid_has_rows(cuda, precision):
    types = 200_000
    sizes = random.Random(2).choices([0, 0, 1, 3], k=types)
    x, ptr, weight, _, b = make(precision, cuda, sizes, 4, 6)
    row_types = torch.repeat_interleave(ptr.diff())
    expected = torch.einsum("nk,nkm->nm", x.double(), weight.double()[row_types])
    precision.assert_close(segment_matmul(x, ptr, weight), expected)
    products = torch.einsum("nk,nm->nkm", x.double(), b.double())
    expected = torch.zeros_like(weight.double()).index_add_(0, row_types, products)
    precision.assert_close(segment_outer(x, ptr, b), expected)


@pytest.mark.parametrize(("rows", "width"), [(1 << 23, 32), (1 << 19, 1024)])
def test_long_positive_sums_keep_the_float32_bound(cuda, rows, width):
    a, b = torch.rand(2, rows, width, device=cuda)
    ptr = offsets([rows], cuda)
    precision = Precision("float32")
    precision.assert_close(segment_outer(a, ptr, b), loop_outer(a.double(), ptr, b.double()))
    x, weight = a.view(width, rows), b.unsqueeze(0)
    expected = x.double() @ b.double()
    precision.assert_close(segment_matmul(x, offsets([width]), weight), expected)


@pytest.mark.parametrize("length", [1024, 1025, 2048, 1 << 20])
@pytest.mark.parametrize("width", [33, 128])
def test_sums_of_equal_terms_keep_the_float32_bound(cuda, length, width):
    """Their additions all round one way. The longest that carries nothing has 1,024 terms."""
    precision, terms = Precision("float32"), torch.rand(2, 1, width, device=cuda)
    a, b = terms.expand(2, length, width).contiguous()
    expected = length * terms[0].double().T @ terms[1].double()
    precision.assert_close(segment_outer(a, offsets([length]), b)[0], expected)
    precision.assert_close(segment_matmul(a.T.contiguous(), offsets([width]), b[None]), expected)


@pytest.mark.parametrize("length", [1024, 2048])
def test_terms_too_small_for_the_bias_keep_the_float32_bound(cuda, length):
    """Thirty-two of them are just under half of its last place."""
    x, bias = torch.full((128, length), 4.3e-5, device=cuda), torch.ones(1, 128, device=cuda)
    out = segment_matmul(x, offsets([128]), x.T[None], bias)
    Precision("float32").assert_close(out, x.double() @ x.double().T + 1)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "tf32"])
@pytest.mark.parametrize("op", ["segment_outer", "segment_syrk", "grouped_matmul", "typed_matmul"])
def test_long_positive_sums_lose_no_more_than_torch(cuda, name, op):
    with Precision(name).active() as precision:
        rows, width = 400_000, 1536
        a, b = torch.rand(2, rows, width, device=cuda).div_(4).to(precision.dtype)
        b, ptr = a if op == "segment_syrk" else b, offsets([rows], cuda)
        weight = a.new_zeros(1, width, width, requires_grad=True)
        out = {
            "segment_outer": lambda: segment_outer(a, ptr, b),
            "segment_syrk": lambda: ops.segment_syrk(a, ptr),
            "grouped_matmul": lambda: ops.grouped_matmul([a], [weight[0]])[0],
            "typed_matmul": lambda: ops.typed_matmul(a, ptr.new_zeros(rows), weight),
        }[op]()
        (out,) = torch.autograd.grad(out, weight, b) if out.requires_grad else (out,)
        exact = a.double().T @ b.double()
        assert (out[0] - exact).norm() <= 1.5 * (a.T @ b - exact).norm()
        precision.assert_close(out[0], exact)


@pytest.mark.parametrize("width", [1024, 1280])
def test_sums_that_pause_within_and_across_chunks(cuda, precision, width):
    """Their types end just before, on and after a pause. Whole numbers make every sum exact."""
    sizes = [32_768, 5, 32_769, 0, 65_537, 140_000, 32_833, 32_801, 1024, 1025, 1057]
    a, b = torch.randint(-1, 2, (2, sum(sizes), width), device=cuda).to(precision.dtype)
    ptr = offsets(sizes, cuda)
    poison_allocator(cuda)
    expected = loop_outer(a.double(), ptr, b.double()).to(precision.dtype)
    assert torch.equal(segment_outer(a, ptr, b), expected)


@pytest.mark.parametrize("name", ["float32", "fma"])
@pytest.mark.parametrize("size", [1e-35, 1e-20, 1e35])
def test_the_float32_bound_holds_over_its_range(anywhere, name, size):
    with Precision(name).active() as precision:
        x, ptr, weight, _, b = make(precision, anywhere, [300, 500], 128, 128)
        for left, right in (x * size, weight), (x, weight * size):
            expected = loop_matmul(left.double(), ptr, right.double())
            precision.assert_close(segment_matmul(left, ptr, right), expected)
        expected = loop_outer((x * size).double(), ptr, b.double())
        precision.assert_close(segment_outer(x * size, ptr, b), expected)


def test_offsets_past_32_bits(cuda):
    precision, rows = Precision("bfloat16"), 2**24 + 1
    if torch.cuda.get_device_properties(cuda).total_memory < 12 << 30:
        pytest.skip("needs 12 GiB")
    x = torch.randn(rows, 128, device=cuda, dtype=torch.bfloat16)
    weight, ptr = precision.randn(2, 128, 128, device=cuda), offsets([rows - 1, 1], cuda)
    out, last = segment_matmul(x, ptr, weight), x[-1].double()
    precision.assert_close(out[-1], last @ weight[1].double())
    precision.assert_close(segment_outer(x, ptr, out)[1], last.outer(out[-1].double()))
