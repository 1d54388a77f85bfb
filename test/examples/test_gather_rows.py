import pytest
import torch
from gather_rows import compile_kernel, gather_rows, main
from oracle import raises


@pytest.mark.slow
def test_the_kernel_compiles_and_loads(nvcc):
    assert compile_kernel().implements_function("gather_rows")


@pytest.mark.slow
def test_the_script(gpu, nvcc, capsys):
    main()
    assert capsys.readouterr().out == "gathered 100,000 rows, equal to torch's\n"


@pytest.mark.parametrize("count", [0, 1, 257, 5000])
@pytest.mark.parametrize(("width", "dtype"), [(4, torch.float32), (200, torch.bfloat16)])
@pytest.mark.slow
def test_rows_arrive_and_missing_ones_are_zero(gpu, nvcc, count, width, dtype):
    storage = torch.randn(50 * width + 1, device=gpu, dtype=dtype)
    index = torch.randint(-5, 55, (count,), device=gpu)
    exists = ((index >= 0) & (index < 50)).unsqueeze(1)
    aligned, shifted = storage[:-1].view(50, width), storage[1:].view(50, width)
    for x in aligned, shifted, storage[:-1].view(width, 50).T:
        assert torch.equal(gather_rows(x, index), x[index % 50] * exists)


def test_bad_arguments_are_named():
    x, index = torch.ones(2, 4), torch.tensor([1])
    with raises("16 bytes, but it has shape [2, 3] and dtype torch.float32", ValueError):
        gather_rows(x[:, :3], index)
    with raises("'index' must be a vector of int64, but it has shape [1] and dtype", ValueError):
        gather_rows(x, index.int())
    with raises("must be on one GPU, but they are on cpu and cpu", ValueError):
        gather_rows(x, index)
