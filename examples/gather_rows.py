"""Compiles a row-gather kernel of your own against pyg_lib's copy primitives, and runs it."""

import functools
import os
import sys
from pathlib import Path

import torch
import tvm_ffi.cpp
from torch import Tensor

import pyg_lib

PIECE_BYTES = 16


@functools.cache
def compile_kernel() -> tvm_ffi.Module:
    """Needs nvcc and ninja. Later runs find the result in tvm-ffi's cache."""
    if torch.cuda.is_available():
        # Or tvm-ffi would compile for the machine's first GPU, which torch may not be using.
        major, minor = torch.cuda.get_device_capability()
        os.environ.setdefault("TVM_FFI_CUDA_ARCH_LIST", f"{major}.{minor}")
    return tvm_ffi.cpp.load(
        "gather_rows",
        cuda_files=[str(Path(__file__).with_suffix(".cu"))],
        extra_include_paths=[pyg_lib.include_dir()],
        # tvm-ffi seeks the runtime beside nvcc, and misses it if that is a link or a wrapper.
        extra_ldflags=["-L/usr/local/cuda/lib64"],
    )


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]` without a gradient, and with zeros where `index` is outside [0, len(x))."""
    if x.dim() != 2 or x.size(1) * x.itemsize % PIECE_BYTES:
        raise ValueError(
            f"gather_rows: 'x' must be a matrix whose rows have a multiple of {PIECE_BYTES} bytes, "
            f"but it has shape {list(x.shape)} and dtype {x.dtype}"
        )
    if index.dim() != 1 or index.dtype != torch.int64:
        raise ValueError(
            f"gather_rows: 'index' must be a vector of int64, but it has shape "
            f"{list(index.shape)} and dtype {index.dtype}"
        )
    if not x.is_cuda or index.device != x.device:
        raise ValueError(
            f"gather_rows: 'x' and 'index' must be on one GPU, but they are on {x.device} and "
            f"{index.device}"
        )
    if not x.is_contiguous() or x.data_ptr() % PIECE_BYTES:
        x = x.clone(memory_format=torch.contiguous_format)
    out = x.new_empty(len(index), x.size(1))
    if out.numel():
        source, target = x.detach().view(torch.uint8), out.view(torch.uint8)
        with torch.cuda.device(x.device):
            compile_kernel().gather_rows(source, index.contiguous(), target)
    return out


def main() -> None:
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0):
        sys.exit("error: this example needs a GPU of compute capability 8.0 or newer")
    x = torch.randn(10_000, 64, device="cuda")
    index = torch.randint(-1, len(x), (100_000,), device="cuda")  # -1 pads.
    torch.testing.assert_close(gather_rows(x, index), x[index] * (index >= 0).unsqueeze(1))
    print(f"gathered {len(index):,} rows, equal to torch's")


if __name__ == "__main__":
    main()
