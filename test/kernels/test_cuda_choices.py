"""Each kernel that the products choose by shape, alignment or GPU is reached, and is right."""

import random
from contextlib import contextmanager

import pytest
import torch
from oracle import Precision, loop_matmul, loop_outer
from segment_cases import check_all, make, restride

from pyg_lib import ops
from pyg_lib._kernels import loader, trace

RAGGED = [129, 0, 1, 63, 64, 65, 0, 0, 900, 127, 128]
only_sm80 = pytest.mark.parametrize("cuda", ["sm80"], indirect=True)
only_sm90 = pytest.mark.parametrize("cuda", ["sm90"], indirect=True)


@pytest.fixture(params=["float32", "tf32", "bfloat16", "float16"])
def precision(request):
    """Those that run on tensor cores."""
    with Precision(request.param).active() as active:
        yield active


@contextmanager
def running(*kernels):
    """Each of `kernels` lists parts of the name of one that must run."""
    with torch.autograd.set_multithreading_enabled(False), trace.recording() as names:
        yield
    for parts in kernels:
        assert any(all(part in name for part in parts) for name in names), (parts, names)


@only_sm80
@pytest.mark.parametrize(
    ("k", "m"),
    [(1, 1), (17, 9), (33, 20), (45, 49), (75, 33), (90, 70), (21, 127), (127, 101), (113, 15)],
)
def test_spans(cuda, precision, k, m):
    many = [random.Random(k).randrange(4000)] + [150, 0, 333, 7] * 300
    kernels = [["narrow_matmul_kernel"]]
    if precision.name != "float32" or (k <= 80 and m <= 64):
        kernels.append(["segment_outer_kernel", "SpanPipeline"])
    for sizes in RAGGED, many:
        with running(*kernels):
            check_all(precision, *make(precision, cuda, sizes, k, m))


@only_sm80
@pytest.mark.parametrize("shift", [1, 2, 3, 8])
@pytest.mark.parametrize("weights", ["transposed", "padded", "types_inside"])
def test_spans_start_anywhere_and_read_no_neighbour(cuda, precision, shift, weights):
    x, ptr, weight, bias, grad = make(precision, cuda, RAGGED, 35, 22)
    x, bias, grad = (restride(tensor, shift) for tensor in (x, bias, grad))
    with running(["narrow_matmul_kernel"], ["segment_outer_kernel", "SpanPipeline"]):
        check_all(precision, x, ptr, restride(weight, weights), bias, grad)


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize(("k", "m"), [(75, 33), (18, 50), (150, 130)])
def test_unaligned_rows_keep_non_finite_values_to_themselves(cuda, precision, value, k, m):
    x, ptr, weight, _, b = make(precision, cuda, [70, 3, 5000], k, m)
    x[70, 0] = x[200, -1] = weight[0, -1, -1] = b[69, -1] = b[73, 0] = value
    for found, expected in [
        (ops.segment_matmul(x, ptr, weight), loop_matmul(x.double(), ptr, weight.double())),
        (ops.segment_outer(x, ptr, b), loop_outer(x.double(), ptr, b.double())),
    ]:
        assert torch.equal(found.isnan(), expected.isnan())
        assert torch.equal(found.isinf(), expected.isinf())


@only_sm90
@pytest.mark.parametrize(("m", "columns"), [(104, 128), (360, 192), (456, 256)])
def test_each_width_of_tile(cuda, precision, m, columns):
    tile = f"Engine, 128, {128 if precision.name == 'float32' else columns},"
    with running(["segment_outer_kernel", "TmaPipeline", tile]):
        check_all(precision, *make(precision, cuda, [*RAGGED, 30_000], 200, m))


@only_sm90
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
@pytest.mark.parametrize(("k", "m"), [(130, 70), (300, 300), (602, 42), (50, 100)])
def test_rows_of_whole_words_are_copied(cuda, name, k, m):
    kernels = [[kernel, "TmaPipeline"] for kernel in ("segment_matmul", "segment_outer")]
    with Precision(name).active() as precision, running(*kernels, ["pack_weights"]):
        check_all(precision, *make(precision, cuda, [*RAGGED, 30_000], k, m))


@only_sm90
@pytest.mark.parametrize("layout", ["transposed", "padded"])
def test_weights_too_many_to_split_at_once_take_turns(cuda, layout):
    precision = Precision("float32")
    x, ptr, weight, bias, grad = make(precision, cuda, [40, 0, 150] * 30, 512, 600)
    with trace.recording() as names:
        ops.segment_matmul(x, ptr, weight, bias)
    assert sum("pack_weights" in name for name in names) == 3
    check_all(precision, x, ptr, restride(weight, layout), bias, grad)


@only_sm80
@pytest.mark.parametrize(("k", "m"), [(128, 64), (96, 256), (392, 520)])
def test_the_tilings_for_gpus_with_little_shared_memory(cuda, precision, k, m, request):
    x, ptr, weight, bias, grad = make(precision, cuda, [*RAGGED, 40_000], k, m)
    types = torch.repeat_interleave(ptr.diff())

    def kernels_run():
        with trace.recording() as names:
            ops.segment_outer(x, ptr, grad)
        return names

    library, usual = loader.load("cuda"), kernels_run()
    request.addfinalizer(lambda: library.act_lean(False))
    library.act_lean(True)
    if torch.cuda.get_device_capability() == (9, 0):
        assert kernels_run() != usual
    check_all(precision, x, ptr, weight, bias, grad)
    exact = loop_outer(x.double(), ptr, grad.double())
    for out in (
        ops.typed_matmul(x, types, weight),
        torch.cat(ops.grouped_matmul(x.split(ptr.diff().tolist()), weight.unbind())),
    ):
        precision.assert_close(out, loop_matmul(x.double(), ptr, weight.double()))
        precision.assert_close(torch.autograd.grad(out, weight, grad)[0], exact)
    squares = loop_outer(x.double(), ptr, x.double())
    precision.assert_close(ops.segment_syrk(x, ptr), squares)
