"""What each primitive of <pyg_lib/copy.cuh> moves, seen through the kernels of probes.cu."""

import subprocess
from pathlib import Path

import pytest
import torch
import tvm_ffi.cpp

import pyg_lib

THREADS = 128

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def probes(nvcc):
    source = str(Path(__file__).with_name("probes.cu"))
    return tvm_ffi.cpp.load(
        "probes",
        cuda_files=[source],
        extra_include_paths=[pyg_lib.include_dir()],
        extra_ldflags=["-L/usr/local/cuda/lib64"],
    )


def test_every_form_of_the_primitives_compiles(probes):
    assert all(map(probes.implements_function, ["copy", "wait", "load"]))


@pytest.mark.parametrize("around", [False, True])
@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_copy_moves_its_bytes_or_zeros_and_no_more(gpu, probes, size, around):
    source = torch.randint(1, 255, (THREADS, size), dtype=torch.uint8, device=gpu)
    valid = torch.randint(2, (THREADS, 1), dtype=torch.uint8, device=gpu)
    valid[:32], valid[32:64] = 0, 1  # Two warps that agree, and two that do not.
    slots = torch.full((THREADS, 48), 255, dtype=torch.uint8, device=gpu)
    expected = slots.clone()
    expected[:, size : 2 * size] = source * valid
    probes.copy(source, valid, slots, around)
    assert torch.equal(slots, expected)


@pytest.mark.parametrize(("groups", "filled"), [(1, 1), (2, 2), (3, 3), (4, 4), (2, 1), (4, 1)])
def test_a_wait_covers_the_oldest_group_and_counts_empty_ones(gpu, probes, groups, filled):
    # With so many copies in flight, a read that came too early would find the -1 from before.
    source = torch.randint(2**30, (groups, 4096, THREADS, 4), dtype=torch.int32, device=gpu)
    oldest, every = torch.zeros_like(source[0]), torch.zeros_like(source)
    probes.wait(source, oldest, every, filled)
    assert torch.equal(oldest, source[0])
    assert torch.equal(every[:filled], source[:filled])
    assert (every[filled:] == -1).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("order", ["consecutive", "any"])
def test_each_lane_receives_its_part_of_the_four_matrices(gpu, probes, order, transposed):
    tile = torch.arange(THREADS * 8, dtype=torch.int16, device=gpu).view(THREADS, 8)
    rows = torch.arange(THREADS) if order == "consecutive" else torch.randint(THREADS, (THREADS,))
    out = tile.new_full((THREADS // 32, 32, 4, 2), -1)  # Warp, lane, register, half.
    probes.load(tile, rows.to(gpu, torch.int32), out, transposed)

    matrices = tile.cpu()[rows].view(-1, 4, 8, 8)
    matrices = matrices.mT if transposed else matrices
    for lane in range(32):
        r, c = divmod(lane, 4)
        assert torch.equal(out[:, lane].cpu(), matrices[:, :, r, 2 * c : 2 * c + 2])


def test_the_header_stands_alone_and_refuses_other_sizes(nvcc, tmp_path):
    def compile_copy(size):
        (tmp_path / "user.cu").write_text(
            "#include <pyg_lib/copy.cuh>\n"
            f"__device__ void copy(void* to, void* from) {{ pyg::copy_async<{size}>(to, from); }}"
        )
        flags = ["-std=c++17", "-arch=sm_80", "-ptx", "-I", pyg_lib.include_dir()]
        return subprocess.run([nvcc, *flags, "user.cu"], cwd=tmp_path, capture_output=True)

    compile_copy(8).check_returncode()
    assert b"copy_async: 'kBytes' must be 4, 8 or 16" in compile_copy(2).stderr
