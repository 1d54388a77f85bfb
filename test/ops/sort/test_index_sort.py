import pytest
import torch
from oracle import raises

from pyg_lib.ops import index_sort


def agrees(keys, **options):
    assert all(map(torch.equal, index_sort(keys, **options), keys.sort(stable=True)))
    assert [t.dtype for t in index_sort(keys)] == [keys.dtype, torch.int64]


@pytest.mark.parametrize("rows", [0, 1, 2, 65, 5000, 300_000])
@pytest.mark.parametrize(
    ("low", "high"),
    [(7, 8), (0, 2048), (0, 10**6), (-50, 5000), (2**62, 2**62 + 2**44), (-(2**63), 2**63 - 1)],
)
def test_any_range_of_keys(device, rows, low, high):
    agrees(torch.randint(low, high, (rows,), device=device))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_the_whole_range_of_each_dtype(anywhere, dtype):
    limits = torch.iinfo(dtype)
    keys = torch.randint(limits.min, limits.max + 1, (9000,), device=anywhere).to(dtype)
    keys[0], keys[2] = limits.max, limits.min
    agrees(keys[::2])


def test_skewed_keys_and_a_wrong_hint():
    keys = (torch.rand(200_000).pow(20) * 10**9).long()
    for hint in 0, 2**62:
        agrees(keys, max_value=hint)


def test_it_refuses_all_but_a_vector_of_integers():
    with raises("index_sort: 'inputs' must have shape [keys], but it has shape [2, 2]"):
        index_sort(torch.ones(2, 2, dtype=torch.int64))
    for dtype in torch.float32, torch.bool:
        with raises(f"index_sort: 'inputs' must hold integers, but it is {dtype}"):
            index_sort(torch.ones(2, dtype=dtype))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_script_and_compile(device):
    keys = torch.randint(9, (50,), device=device)
    compiled = torch.compile(index_sort, fullgraph=True, dynamic=True, backend="aot_eager")
    for function in torch.jit.script(index_sort), compiled:
        assert all(map(torch.equal, function(keys, 9), keys.sort(stable=True)))
    torch.library.opcheck(torch.ops.pyg.index_sort.default, (keys, 9))
