import pytest
import torch
from oracle import offsets, raises

import pyg_lib
from pyg_lib.ops import grouped_matmul, segment_matmul, segment_outer


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": torch.ones(8)}, "'inputs' must have shape [rows, in], but it has shape [8]"),
        ({"other": torch.ones(4, 5)}, "'other' must have shape [types, in, out], but it has shape"),
        ({"other": torch.ones(2, 3, 5)}, "of 'inputs' (4), but 'other' has shape [2, 3, 5]"),
        (
            {"other": torch.ones(2, 4, 5).double()},
            "(torch.float32 on cpu), but it is torch.float64",
        ),
        ({"bias": torch.ones(5)}, "'bias' must have shape [types, out], but it has shape [5]"),
        ({"bias": torch.ones(2, 4)}, "'bias' must have shape [2, 5] to match 'other'"),
        ({"bias": torch.ones(2, 5).half()}, "'bias' must have the dtype and device of 'inputs'"),
        ({"ptr": offsets([8])}, "more than 'other' has matrices (2), but it has 2"),
        ({"ptr": offsets([3, 5]).float()}, "'ptr' must be int32 or int64, but it is torch.float32"),
        ({"ptr": offsets([3, 5])[None]}, "'ptr' must have shape [types + 1]"),
        ({"ptr": offsets([])[:0]}, "'ptr' must hold at least the offset 0"),
        ({"ptr": offsets([3, 5], "meta")}, "'ptr' must be on the CPU or with 'inputs' on cpu"),
        ({"ptr": [0, 3, 8]}, "argument 'ptr'"),
        ({"inputs": torch.ones(8, 4).bool()}, "but it is torch.bool on cpu"),
        ({"inputs": torch.ones(8, 4).cfloat()}, "but it is torch.complex64 on cpu"),
        ({"inputs": torch.ones(8, 4).to_sparse()}, "'inputs' must be dense"),
    ],
)
def test_segment_matmul_refuses(change, message):
    arguments = {"inputs": torch.ones(8, 4), "ptr": offsets([3, 5]), "other": torch.ones(2, 4, 5)}
    with raises(message) as error:
        segment_matmul(**arguments | change)
    assert "segment_matmul" in str(error.value)


def test_a_missing_tensor():
    with raises("segment_matmul: 'other' must be a tensor, but it is None", TypeError):
        segment_matmul(torch.ones(8, 4), offsets([8]), None)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("ptr", "message"),
    [
        ([0, 3, 6], "'ptr' must end at the number of rows of '{}' (8), but it ends at 6"),
        ([0, 3, 9], "'ptr' must end at the number of rows of '{}' (8), but it ends at 9"),
        ([0], "'ptr' must end at the number of rows of '{}' (8), but it ends at 0"),
        ([1, 3, 8], "'ptr' must start at 0, but it starts at 1"),
        ([0, 9, 8], "'ptr' must be non-decreasing, but ptr[1] is 9 and ptr[2] is 8"),
        (
            [0, -(2**62), 8],
            f"'ptr' must be non-decreasing, but ptr[0] is 0 and ptr[1] is {-(2**62)}",
        ),
    ],
)
def test_bad_offsets(anywhere, ptr, message, on_host):
    x, weight = torch.ones(8, 4, device=anywhere), torch.ones(len(ptr) - 1, 4, 5, device=anywhere)
    ptr = torch.tensor(ptr, device="cpu" if on_host else anywhere)
    with pyg_lib.config.override(debug=not on_host):
        for op in segment_matmul, torch.ops.pyg.segment_matmul:
            with raises("segment_matmul: " + message.format("inputs")):
                op(x, ptr, weight)
        with raises("segment_outer: " + message.format("a")):
            segment_outer(x, ptr, x)


def test_segment_outer_refuses():
    with raises("segment_outer: 'b' must have as many rows as 'a' (8), but it has 7"):
        segment_outer(torch.ones(8, 4), offsets([8]), torch.ones(7, 4))
    with raises("segment_outer: 'b' must have the dtype and device of 'a'"):
        segment_outer(torch.ones(8, 4), offsets([8]), torch.ones(8, 4).double())


@pytest.mark.parametrize(
    ("others", "biases", "message"),
    [
        ([(4, 5)], None, "'others' must be as long as 'inputs' (2), but it has 1 entries"),
        (
            [(4, 5), (3, 5)],
            None,
            "'others[1]' must have one row for each column of 'inputs[1]' (4)",
        ),
        ([(4, 5), (4,)], None, "'others[1]' must have shape [rows, columns], but it has shape [4]"),
        ([(4, 5), (4, 5)], [(5,)], "'biases' must be as long as 'inputs' (2), but it has 1"),
        ([(4, 5), (4, 5)], [(5,), (4,)], "'biases[1]' must broadcast with its product's shape"),
    ],
)
def test_grouped_matmul_refuses_shapes(others, biases, message):
    biases = biases and [torch.ones(shape) for shape in biases]
    with raises("grouped_matmul: " + message):
        grouped_matmul([torch.ones(8, 4)] * 2, [torch.ones(shape) for shape in others], biases)


@pytest.mark.parametrize("bias_shape", [(4,), (1, 4)])
@pytest.mark.parametrize("name", ["inputs", "others", "biases"])
def test_grouped_matmul_refuses_mixed_dtypes(name, bias_shape):
    shapes = {"inputs": (4, 4), "others": (4, 4), "biases": bias_shape}
    lists = {key: [torch.ones(shape)] * 2 for key, shape in shapes.items()}
    lists[name][1] = lists[name][1].double()
    with raises(f"grouped_matmul: '{name}[1]' must have the dtype and device of 'inputs[0]'"):
        grouped_matmul(**lists)


@pytest.mark.parametrize("change", [lambda w: w[:1], lambda w: w.double(), lambda w: w[..., :2]])
def test_a_weight_that_was_swapped_before_backward(anywhere, change):
    x = torch.ones(8, 4, device=anywhere, requires_grad=True)
    weight = torch.ones(2, 4, 5, device=anywhere, requires_grad=True)
    out = segment_matmul(x, offsets([3, 5]), weight)
    weight.data = change(weight.data)
    with raises("segment_matmul: "):
        out.sum().backward()


def test_devices_must_agree(cuda):
    x, weight = torch.ones(8, 4), torch.ones(1, 4, 5)
    with raises("(torch.float32 on cuda:0), but it is torch.float32 on cpu"):
        segment_matmul(x.to(cuda), offsets([8]), weight)
    with raises("'ptr' must be on the CPU or with 'inputs' on cpu, but it is on cuda:0"):
        segment_matmul(x, offsets([8], cuda), weight)
    with raises("or an integer on the CPU, but it is torch.int64 on cuda:0"):
        segment_matmul(x.long().to(cuda), offsets([8]), weight.long().to(cuda))
