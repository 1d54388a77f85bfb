import multiprocessing
import os
import pickle
import shutil
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext

import cloudpickle
import kernel_family
import pytest
import torch
import without_torchscript
import workers
from oracle import Precision

import pyg_lib


def pytest_configure(config):
    if not hasattr(torch.jit, "script"):
        config.pluginmanager.register(without_torchscript)


def pytest_itemcollected(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    if {"cuda", "gpu"} & set(item.fixturenames) or any(
        str(chosen.get(fixture)).startswith("cuda") for fixture in ("device", "anywhere")
    ):
        item.add_marker(pytest.mark.gpu)


def _use(device, backend):
    """Forces the backend, so that a test fails where it would silently fall back."""
    if device == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        capability = torch.cuda.get_device_capability()
        if backend == "sm90" and capability != (9, 0):
            pytest.skip("needs compute capability 9.0")
        if backend != "reference" and capability < (8, 0):
            pytest.skip("needs compute capability 8.0")
    torch.manual_seed(0)
    no_sm90 = kernel_family.ran(sm90=False) if backend == "sm80" else nullcontext()
    with pyg_lib.config.override(backend=backend), no_sm90:
        yield torch.device(device, 0) if device == "cuda" else torch.device(device)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each device, on its native kernels."""
    yield from _use(request.param, "native")


@pytest.fixture(params=["cpu-native", "cpu-reference", "cuda-sm90", "cuda-sm80", "cuda-reference"])
def anywhere(request):
    """Each device, once for each of its backends."""
    yield from _use(*request.param.split("-"))


@pytest.fixture(params=["sm90", "sm80"])
def cuda(request):
    """The GPU, once for each family of kernels."""
    yield from _use("cuda", request.param)


@pytest.fixture
def gpu():
    """The GPU, once."""
    yield from _use("cuda", "native")


@pytest.fixture(scope="session")
def nvcc(tmp_path_factory):
    """The compiler that `tvm_ffi.cpp` will use, set up to work with or without a GPU."""
    home = os.environ.get("CUDA_HOME")
    compiler = shutil.which(f"{home}/bin/nvcc" if home else "nvcc")
    if not compiler:
        pytest.skip("needs nvcc")
    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else (0, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVM_FFI_CUDA_ARCH_LIST", "{}.{}".format(*max(capability, (8, 0))))
        patch.setenv("TVM_FFI_CACHE_DIR", str(tmp_path_factory.mktemp("tvm-ffi")))
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # For ninja.
        yield compiler


@pytest.fixture(scope="session")
def spawned(tmp_path_factory):
    """Runs a function in two spawned ranks, on a list of arguments for the first or for each."""
    context, store = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("gloo") / "store"

    def run(function, *arguments):
        payloads = [cloudpickle.dumps((function, each)) for each in arguments]
        calls = [
            rank.submit(workers.call, load) for rank, load in zip(ranks, payloads, strict=False)
        ]
        return [pickle.loads(call.result()) for call in calls]

    with ExitStack() as stack:
        ranks = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(2)]
        run(workers.join, [0, store], [1, store])
        yield run


@pytest.fixture(params=["float32", "fma", "tf32", "bfloat16", "float16", "float64"])
def precision(request):
    """Each kind of arithmetic, switched on."""
    with Precision(request.param).active() as active:
        yield active
