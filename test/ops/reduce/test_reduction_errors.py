import subprocess
import sys

import pytest
import torch
from oracle import raises

import pyg_lib
from pyg_lib import ops

SRC, INDEX, INDPTR = torch.ones(3, 2), torch.tensor([0, 1, 1]), torch.tensor([0, 1, 3])


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (
            "scatter_sum",
            (SRC.bool(), INDEX),
            "'src' must be an integer or a float of 16 to 64 bits",
        ),
        ("scatter_sum", (SRC, INDEX, 2), "'src' must have an axis 2, but it has shape [3, 2]"),
        ("scatter_sum", (SRC, INDEX.float(), 0), "'index' must hold integers"),
        ("scatter_sum", (SRC, INDEX.to("meta"), 0), "'index' must be with 'src' on cpu"),
        ("scatter_max", (SRC, INDEX), "'index' must broadcast to the shape [3, 2] along axis 1"),
        ("scatter_mul", (SRC, INDEX, 0, None, -1), "'dim_size' must lie in [0, 2**31 - 1), but it"),
        ("scatter_mean", (SRC, INDEX, 0, SRC.T), "'out' must have shape [2, 2], but it has shape"),
        ("scatter_std", (SRC, INDEX, 0, SRC.double()), "'out' must have the dtype and device of"),
        ("segment_sum_csr", (SRC, INDPTR, SRC), "'out' must have shape [2, 2], but it has shape"),
        ("segment_min_csr", (SRC, INDPTR.expand(2, 3)), "'indptr' must hold offsets for axis 1"),
        ("gather_csr", (SRC, INDPTR), "'src' must have one entry for each segment of 'indptr' (2)"),
        ("softmax_csr", (SRC.long(), INDPTR), "'src' must be float16, bfloat16, float32 or"),
        ("sampled_add", (SRC[0], SRC), "'left' must have shape [rows, width], but it has shape"),
        ("sampled_sub", (SRC, SRC.double()), "'right' must have the dtype and device of 'left'"),
        ("sampled_mul", (SRC, SRC, INDEX[:1]), "the rows picked from 'left' and 'right' must have"),
    ],
)
def test_bad_shapes_and_dtypes(op, arguments, message):
    with raises(f"{op}: {message}"):
        getattr(ops, op)(*arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize(
    ("op", "groups", "rest", "message"),
    [
        ("scatter_sum", [0, 2, 1], (0, None, 2), "'index' must lie in [0, 2), but index[1] is 2"),
        ("scatter_max", [0, -1, 1], (0,), "'index' must lie in [0, 2), but index[1] is -1"),
        ("scatter_mul", [0, 0, 0], (0, None, 0), "'index' must lie in [0, 0), but index[0] is 0"),
        (
            "segment_sum_coo",
            [0, 2, 1],
            (),
            "'index' must be non-decreasing, but index[1] is 2 and index[2]",
        ),
        ("segment_max_csr", [0, 4], (), "'indptr' must lie in [0, 4), but indptr[1] is 4"),
        ("segment_sum_csr", [-1, 3], (), "'indptr' must lie in [0, 4), but indptr[0] is -1"),
        (
            "segment_mean_csr",
            [0, 3, 2],
            (),
            "'indptr' must be non-decreasing, but indptr[1] is 3 and",
        ),
        ("segment_sum_csr", [[0, 1], [1, 0], [0, 1]], (), "'indptr.diff()' must lie in"),
        ("gather_coo", [0, 3], (), "'index' must lie in [0, 3), but index[1] is 3"),
        ("gather_csr", [0, 5, 2, 6], (), "'indptr' must be non-decreasing"),
    ],
)
def test_bad_ids(anywhere, dtype, width, op, groups, rest, message):
    src = torch.ones(3, width, device=anywhere, dtype=dtype)
    with pyg_lib.config.override(debug=anywhere.type == "cuda"), raises(f"{op}: {message}"):
        getattr(ops, op)(src, torch.tensor(groups, device=anywhere), *rest)


def test_out_is_untouched_by_a_refused_call():
    out = torch.zeros(2, 2)
    with raises("index[2] is 2"):
        ops.scatter_sum(SRC, torch.tensor([0, 1, 2]), 0, out)
    assert not out.any()


def test_value_errors():
    for op, groups in (ops.scatter, INDEX), (ops.segment_coo, INDEX), (ops.segment_csr, INDPTR):
        with raises(f"{op.__name__}: Unknown reduce 'median'", ValueError):
            op(SRC[:, 0], groups, reduce="median")
    for op in ops.scatter_softmax, ops.scatter_log_softmax, ops.scatter_std, ops.scatter_logsumexp:
        with raises(
            f"{op.__name__}: 'src' must be floating-point, but it is torch.int64", ValueError
        ):
            op(INDEX, INDEX)


def test_bad_offsets_trip_a_device_assertion(cuda):
    code = """
import torch, pyg_lib
pyg_lib.ops.softmax_csr(torch.ones(8, 8).cuda(), torch.tensor([0, 5, 3, 8]).cuda())
torch.cuda.synchronize()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "softmax_csr: 'ptr' must be non-decreasing in [0, 9), but entry 2 is 3" in result.stdout
    assert "device-side assert" in result.stderr


@pytest.mark.parametrize(
    ("call", "bad"),
    [("scatter_sum(ones, index, 0, None, 2)", -1), ("gather_coo(ones, index)", 2**32 + 1)],
)
def test_ids_that_torch_would_let_pass_trip_a_device_assertion(gpu, call, bad):
    code = f"""
import torch, pyg_lib
torch.use_deterministic_algorithms(True)
ones, index = torch.ones(2, 3).cuda(), torch.tensor([0, {bad}]).cuda()
print(pyg_lib.ops.{call})
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"'index' must lie in [0, 2), but entry 1 is {bad}" in result.stdout
    assert "device-side assert" in result.stderr


def test_a_size_that_contradicts_out():
    with raises("scatter_sum: 'out' must have shape [3, 2], but it has shape [2, 2]"):
        ops.scatter_sum(SRC, torch.tensor([0, 1, 1]), 0, torch.zeros(2, 2), 3)
