"""PyG's own code gives what it gives without us, and `HeteroLinear` runs on our kernel."""

import functools
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest
import stock_programs
import torch
import torch_geometric
from torch.utils._pytree import tree_flatten
from torch_geometric.nn import HeteroLinear

import pyg_lib
from pyg_lib._kernels import backend
from pyg_lib._runtime import stock_pyg

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
FIRST_IMPORTS = "alone", "torch_geometric", "pyg_lib"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    def run(first, device, folder):
        command = [sys.executable, stock_programs.__file__, first, device, folder / first]
        process = subprocess.run(command, capture_output=True, text=True)
        return process, not process.returncode and torch.load(folder / first, weights_only=False)

    @functools.cache
    def run_all(device):
        one = functools.partial(run, device=device, folder=tmp_path_factory.mktemp("stock"))
        with ThreadPoolExecutor() as pool:
            return dict(zip(FIRST_IMPORTS, pool.map(one, FIRST_IMPORTS), strict=True))

    def outcomes(first, device):
        process, results = run_all(device)[first]  # A failure is cached too.
        assert process.returncode == 0, process.stderr
        return results

    return outcomes


def assert_same(outcome, expected):
    (leaves, structure), (expected_leaves, expected_structure) = map(
        tree_flatten, (outcome, expected)
    )
    assert structure == expected_structure
    for leaf, expected_leaf in zip(leaves, expected_leaves, strict=True):
        if isinstance(expected_leaf, torch.Tensor):
            torch.testing.assert_close(leaf, expected_leaf, equal_nan=True)
        else:
            assert repr(leaf) == repr(expected_leaf)  # NaN equals itself here.


@pytest.mark.slow
@pytest.mark.parametrize("program", stock_programs.PROGRAMS)
def test_a_program_gives_what_it_gives_without_us(outcomes, device, program):
    for first in FIRST_IMPORTS[1:]:
        for setting, expected in outcomes("alone", device.type).items():
            assert_same(outcomes(first, device.type)[setting][program], expected[program])


@pytest.mark.slow
def test_the_programs_fail_only_on_bad_input(outcomes):
    """Two errors would compare as equal."""
    results = outcomes("alone", "cpu")[True]
    failed = {name.split("-")[0] for name, (result, _) in results.items() if type(result) is str}
    assert failed == {"hetero_linear_with_wrong", "softmax_with_wrong"}


def test_pyg_takes_us_up():
    flags = "PYG_LIB", "SEGMM", "GMM", "EDGE_TIME_NEIGHBOR_SAMPLE", "WEIGHTED_NEIGHBOR_SAMPLE"
    assert all(getattr(torch_geometric.typing, f"WITH_{flag}") for flag in flags)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, op = [], pyg_lib.ops.segment_matmul
    monkeypatch.setattr(pyg_lib.ops, "segment_matmul", lambda *args: calls.append(1) or op(*args))
    return calls


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_hetero_linear_takes_the_kernel_unless_told(device, kernel_calls, monkeypatch, dtype):
    layer, x = HeteroLinear(12, 20, num_types=7).to(device), torch.randn(200, 12, device=device)
    types, results = torch.randint(6, (200,), device=device, dtype=dtype), []
    for setting, calls_so_far in (False, 0), (None, 1), (True, 2):
        monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", setting)
        results.append(stock_programs.with_gradients(layer, x, types)[::2])
        assert len(kernel_calls) == calls_so_far
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(results[2], results[1], rtol=0, atol=0)


def test_offsets_that_fall_give_what_the_loop_gives(device, kernel_calls):
    layer = HeteroLinear(4, 5, num_types=5, is_sorted=True).to(device)
    inputs = torch.randn(9, 4, device=device), torch.tensor([0, 6, 2, 8, 4, 9], device=device)
    torch.testing.assert_close(layer.forward_segmm(*inputs), layer.forward_naive(*inputs))
    assert kernel_calls


def test_without_a_native_library_the_loop_runs_in_silence(kernel_calls, monkeypatch):
    monkeypatch.setattr(backend, "_resolve", lambda *_: pyg_lib.Backend("reference", "not built"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert HeteroLinear(4, 6, 3)(torch.randn(3, 4), torch.arange(3)).shape == (3, 6)
    assert not kernel_calls


@pytest.mark.parametrize("setting", [None, False, True])
def test_a_scripted_layer_needs_us_only_if_asked(monkeypatch, setting):
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", setting)
    # TorchScript compiles a class once, under the setting of that moment.
    layer = type("Fresh", (HeteroLinear,), {})(4, 6, num_types=3)
    x, types = torch.randn(9, 4), torch.randint(3, (9,))
    scripted = torch.jit.script(layer)
    assert bool(stock_programs.foreign_ops(scripted)) == bool(setting)
    torch.testing.assert_close(scripted(x, types), layer(x, types))


@pytest.mark.parametrize("dim", [1, -1])
def test_softmax_takes_offsets_along_any_axis(device, dim):
    src, softmax = torch.randn(2, 5, 5, device=device), torch_geometric.utils.softmax
    src[0, 0, 0] = -torch.inf
    index, ptr = torch.tensor([[0, 2, 2, 2, 3], [0, 1, 1, 4, 5]], device=device)
    expected = softmax(src.nan_to_num(), index, dim=dim).masked_fill(src.isinf(), 0)
    for function in softmax, torch.jit.script(softmax):
        torch.testing.assert_close(function(src, None, ptr, None, dim), expected)


def test_a_hash_tensor_stored_without_us_opens(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch_geometric.typing, "WITH_CPU_HASH_MAP", False)
        stored = pickle.dumps(torch_geometric.HashTensor(torch.tensor([10**9, -5, 7])))
    assert b"pyg_lib" not in stored
    assert pickle.loads(stored)[[7, 8, 10**9]].tolist() == [2, -1, 0]


@pytest.mark.parametrize("mend", stock_pyg._MENDS.values(), ids=stock_pyg._MENDS)
def test_an_unknown_pyg_still_imports(mend):
    mend(module := ModuleType("rewritten"))
    assert not [name for name in vars(module) if not name.startswith("__")]


def test_an_unknown_hetero_linear_keeps_to_its_loop():
    module = ModuleType("rewritten")
    module.torch_geometric, module.HeteroLinear = torch_geometric, torch.nn.Module
    stock_pyg._mend_linear(module)
    flags = module.torch_geometric.typing
    assert (flags.WITH_SEGMM, flags.WITH_GMM, flags.WITH_PYG_LIB) == (False, False, True)
