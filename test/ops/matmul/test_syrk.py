"""The symmetric products against float64."""

import pytest
import torch
from oracle import loop_outer, offsets, poison_allocator, raises

from pyg_lib.ops import batched_syrk, segment_syrk

SIZES = [[129, 0, 1, 63, 64, 65, 0, 0, 300], [3, 4000, 2, 1500, 17], [0, 1, 2, 5, 9, 70] * 9]


def assert_symmetric_and_close(precision, out, expected):
    assert torch.equal(out, out.mT)
    assert out.is_contiguous()
    precision.assert_close(out, expected)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3, 16, 24, 33, 50, 64, 100, 128, 136, 257, 384, 520])
def test_segment_syrk(anywhere, precision, width):
    for sizes in SIZES[:1] if anywhere.type == "cpu" and width > 64 else SIZES:
        x, ptr = precision.randn(sum(sizes), width, device=anywhere), offsets(sizes, anywhere)
        poison_allocator(anywhere)
        expected = loop_outer(x.double(), ptr, x.double())
        assert_symmetric_and_close(precision, segment_syrk(x, ptr), expected)


@pytest.mark.parametrize("width", [128, 200, 256, 648])
def test_segment_syrk_of_long_types(cuda, precision, width):
    sizes = [70_001, 0, 333, 30_000]
    x, ptr = precision.randn(sum(sizes), width, device=cuda) * 0.3, offsets(sizes, cuda)
    poison_allocator(cuda)
    out = segment_syrk(x, ptr)
    assert_symmetric_and_close(precision, out, loop_outer(x.double(), ptr, x.double()))
    assert torch.equal(out, segment_syrk(x, ptr))


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (5, 1, 9), (3, 7, 1), (40, 16, 16), (4, 50, 33), (3, 64, 200), (7, 128, 128), (2, 129, 64),
        (3, 136, 72), (2, 250, 100), (2, 392, 264), (150, 264, 8),
    ],
    ids=str,
)  # fmt: skip
def test_batched_syrk(anywhere, precision, shape, transposed):
    if anywhere.type == "cpu":
        shape = (min(shape[0], 2), *shape[1:])
    a = precision.randn(*shape, device=anywhere)
    a = a.mT.contiguous().mT if transposed else a
    c = precision.randn(shape[0], shape[1], shape[1], device=anywhere)
    gram, upper = a.double() @ a.double().mT, c.double().triu()
    poison_allocator(anywhere)
    assert_symmetric_and_close(precision, batched_syrk(a), gram)
    identity = torch.eye(shape[1], device=anywhere)
    assert_symmetric_and_close(
        precision, batched_syrk(a, alpha=-2, shift=-9), -2 * gram - 9 * identity
    )
    c += torch.full_like(c, torch.nan).tril(-1)
    expected = 0.5 * gram - 3 * (upper + upper.triu(1).mT) + 7 * identity
    assert_symmetric_and_close(precision, batched_syrk(a, c, 0.5, -3, 7), expected)


def test_views(anywhere, precision):
    store = precision.randn(3, 161, 170, device=anywhere)
    for a, c in (
        (store[:, 1:, 3:35], store[:, 1:, 5:165]),
        (store[:, ::2, ::3], store[:, :81, :81].mT),
        (
            store[:1, :160, :160].contiguous().expand(4, -1, -1),
            store[0, 0, :160].expand(4, 160, -1),
        ),
    ):
        upper = c.double().triu()
        expected = a.double() @ a.double().mT + upper + upper.triu(1).mT
        assert_symmetric_and_close(precision, batched_syrk(a, c), expected)
        x, ptr = a[0], offsets([5, len(a[0]) - 5], anywhere)
        expected = loop_outer(x.double(), ptr, x.double())
        assert_symmetric_and_close(precision, segment_syrk(x, ptr), expected)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 136, 0)], ids=str)
def test_empty(anywhere, precision, shape):
    a = precision.randn(*shape, device=anywhere)
    c = a.new_ones(shape[0], shape[1], shape[1])
    poison_allocator(anywhere)
    assert torch.equal(batched_syrk(a), 0 * c)
    assert torch.equal(batched_syrk(a, c, beta=2), 2 * c)
    ptr = offsets([shape[2]] * shape[0], anywhere)
    assert torch.equal(segment_syrk(a.mT.flatten(0, 1), ptr), 0 * c)


def test_a_beta_of_zero_ignores_c(anywhere):
    a = torch.randn(2, 3, 4, device=anywhere)
    assert torch.equal(batched_syrk(a, a.new_full((2, 3, 3), torch.nan), beta=0), batched_syrk(a))


def test_integers_on_the_cpu():
    x, ptr = torch.arange(12).view(4, 3), offsets([1, 3])
    assert torch.equal(segment_syrk(x, ptr), loop_outer(x, ptr, x))


def test_errors():
    a = torch.ones(2, 3, 4)
    with raises("segment_syrk: 'x' must have shape [rows, K], but it has shape [2, 3, 4]"):
        segment_syrk(a, offsets([2]))
    with raises("segment_syrk: 'ptr' must end at the number of rows of 'x' (3), but it ends at 2"):
        segment_syrk(a[0], offsets([2]))
    with raises(
        "batched_syrk: 'c' must have shape [2, 3, 3] to match 'a', but it has shape [2, 3, 4]"
    ):
        batched_syrk(a, a)
    with raises("batched_syrk: 'c' must have the dtype and device of 'a'"):
        batched_syrk(a, a[..., :3].double())
    with raises("batched_syrk: 'a' must be float16, bfloat16, float32 or float64"):
        batched_syrk(a.long())
    with raises("batched_syrk: 'alpha' must be a real number, but it is 1j", TypeError):
        batched_syrk(a, alpha=1j)
