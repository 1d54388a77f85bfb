"""The kernel that takes the rows of many tensors."""

import pytest
import torch

from pyg_lib._kernels.backend import kernels_on


@pytest.mark.parametrize("place", ["device", "host", "both"])
@pytest.mark.slow
def test_it_takes_rows_of_any_size_and_alignment(device, place):
    if device.type == "cpu" and place != "device":
        pytest.skip("only a GPU has two places")
    sources, ids = [], []
    for i in range(150):  # More than one launch holds.
        dtype = [torch.bool, torch.int8, torch.bfloat16, torch.float32, torch.int64][i % 5]
        width, offset = [0, 1, 3, 4, 16, 33, 5000][i % 7], i % 3
        whole = torch.randint(-1, 9, (50, width + offset)).to(dtype)
        is_on_host = place == "host" or (place == "both" and i % 2)
        source = (whole.pin_memory() if is_on_host else whole.to(device))[:, offset:]
        sources.append(source[:, 0] if width == 1 else source.unflatten(1, (1, width)))
        ids.append(torch.randint(50, ([0, 1, 700, 1025][i % 4],), device=device))
    outs = [
        torch.ones(len(index) + 2, *source.shape[1:], dtype=source.dtype, device=device)
        for source, index in zip(sources, ids, strict=True)
    ]
    kernels_on(device).features.take_rows([out[1:-1] for out in outs], sources, ids)
    for out, source, index in zip(outs, sources, ids, strict=True):
        assert torch.equal(out[1:-1], source.to(device)[index])
        assert (out[[0, -1]] == 1).all()


def test_a_bad_id_is_an_error_on_the_cpu():
    with pytest.raises((RuntimeError, IndexError), match="3"):
        kernels_on(torch.device("cpu")).features.take_rows(
            [torch.ones(1, 4)], [torch.ones(3, 4)], [torch.tensor([3])]
        )


def test_pageable_memory_is_an_error_and_no_fault(gpu):
    out, ids = torch.ones(2, 4, device=gpu), torch.zeros(2, dtype=torch.int64, device=gpu)
    with pytest.raises(RuntimeError, match="pyg_lib"):
        kernels_on(gpu).features.take_rows([out], [torch.ones(3, 4)], [ids])
    assert out.sum() == 8
