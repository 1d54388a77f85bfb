import re
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from oracle import offsets

import pyg_lib
from pyg_lib._kernels import backend, cuda, loader, reference
from pyg_lib._runtime.config import Config


@pytest.fixture
def libraries(monkeypatch):
    """The native libraries that can be loaded: none, until a test adds one."""
    present = {}

    def load(device_type):
        if device_type not in present:
            raise loader.Unavailable("it was not built")
        return present[device_type]

    def forget():
        backend._warned.clear()
        backend._kernels.cache_clear()
        backend._resolve.cache_clear()

    forget()
    monkeypatch.setattr(loader, "load", load)
    with pyg_lib.config.override(backend="auto"):
        yield present
    forget()


def product():
    return pyg_lib.ops.segment_matmul(torch.ones(2, 3), offsets([2]), torch.ones(1, 3, 1)).tolist()


def test_the_fallback_says_why_once(libraries):
    with pytest.warns(UserWarning, match="pure-torch fallback on cpu: it was not built"):
        assert product() == [[3], [3]]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert product() == [[3], [3]]
    assert pyg_lib.backend("cpu") == ("reference", "it was not built")


def test_a_forced_backend_never_falls_back(libraries):
    with (
        pyg_lib.config.override(backend="native"),
        pytest.raises(RuntimeError, match="'native', which cannot run on cpu: it was not built"),
    ):
        product()


@pytest.fixture
def pretend_gpu(libraries, monkeypatch):
    def pretend(capability, library):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        libraries["cuda"] = library

    return pretend


def failing_with(text):
    def has_sm90(_):
        raise RuntimeError(f"pyg_lib: CUDA error: {text}")

    return SimpleNamespace(has_sm90=has_sm90, cuda_version=lambda: 12080)


def warning_of_two_gpus():
    with pytest.warns(UserWarning, match="pure-torch fallback on cuda:0") as caught:
        chosen = [backend.kernels_on(torch.device("cuda", index)) for index in (0, 1, 0)]
    assert chosen == [reference.KERNELS] * 3
    (warning,) = caught
    return str(warning.message)


@pytest.mark.parametrize(
    ("capability", "has_sm90", "wanted", "name"),
    [((9, 0), 1, "auto", "sm90"), ((9, 0), 1, "sm80", "sm80"), ((8, 6), 0, "auto", "sm80")],
)
def test_the_choice_for_a_gpu(pretend_gpu, capability, has_sm90, wanted, name):
    pretend_gpu(capability, SimpleNamespace(has_sm90=lambda _: has_sm90))
    with pyg_lib.config.override(backend=wanted):
        assert pyg_lib.backend("cuda:0") == (name, None)


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("no kernel image is available for execution on the device", "TORCH_CUDA_ARCH_LIST=12.0"),
        ("CUDA driver version is insufficient for CUDA runtime version", "driver for CUDA 12.8"),
        ("kernel parameters above 4 KB need driver R530", "driver for CUDA 12.8"),
        ("the provided PTX was compiled with an unsupported toolchain", "driver for CUDA 12.8"),
    ],
)
def test_a_library_that_cannot_run_on_the_gpu(pretend_gpu, error, cure):
    pretend_gpu((12, 0), failing_with(error))
    assert re.search(f"{error}.*{cure}", warning_of_two_gpus())


def test_an_old_gpu(pretend_gpu):
    pretend_gpu((7, 5), None)
    assert "capability 8.0, not 7.5. PYG_LIB_BACKEND=reference" in warning_of_two_gpus()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_real_library_without_a_driver(request):
    if pyg_lib.cuda_version() < 0:
        pytest.skip("needs the CUDA library")
    library = loader.load("cuda")
    request.getfixturevalue("pretend_gpu")((9, 0), library)
    assert re.search("Install an NVIDIA driver for CUDA|no CUDA-capable", warning_of_two_gpus())


def test_asking_about_a_gpu_that_torch_cannot_reach(libraries, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "torch finds no GPU. Install" in pyg_lib.backend("cuda").cause


def test_a_full_gpu_decides_nothing(pretend_gpu):
    pretend_gpu((9, 0), failing_with("out of memory"))
    with pytest.raises(RuntimeError, match="out of memory"):
        pyg_lib.backend("cuda:0")
    pretend_gpu((9, 0), SimpleNamespace(has_sm90=lambda _: 1))
    assert pyg_lib.backend("cuda:0").name == "sm90"


def test_switches_come_from_the_environment(monkeypatch):
    for name, value in {"BACKEND": "sm80", "FP32": "fma", "DEBUG": "1"}.items():
        monkeypatch.setenv(f"PYG_LIB_{name}", value)
    assert repr(Config()) == "Config(backend='sm80', fp32='fma', debug=True)"
    monkeypatch.setenv("PYG_LIB_DEBUG", "yes")
    with pytest.raises(
        ValueError, match=r"PYG_LIB_DEBUG must be one of \['0', '1'\], but it is 'yes'"
    ):
        Config()


def test_a_bad_switch_changes_nothing():
    before = repr(pyg_lib.config)
    with (
        pytest.raises(ValueError, match=r"config\.fp32 must be one of"),
        pyg_lib.config.override(backend="reference", fp32="exact"),
    ):
        pass
    with pytest.raises(AttributeError, match="no switch 'backends'"):
        pyg_lib.config.backends = "native"
    assert repr(pyg_lib.config) == before


def test_overrides_that_overlap_leave_the_default():
    config = Config()
    first, second = config.override(fp32="fma"), config.override(fp32="3xtf32", debug=True)
    first.__enter__(), second.__enter__()  # As two threads would.
    first.__exit__(None, None, None)
    assert (config.fp32, config.debug) == ("3xtf32", True)
    config.backend, config.fp32 = "sm80", "fma"
    second.__exit__(None, None, None)
    assert repr(config) == "Config(backend='sm80', fp32='auto', debug=False)"


@pytest.mark.parametrize(
    ("capability", "name"),
    [((8, 0), "3xtf32"), ((8, 6), "fma"), ((8, 9), "fma"), ((9, 0), "3xtf32"), ((12, 0), "fma")],
)
def test_float32_takes_tensor_cores_only_where_they_pay(pretend_gpu, capability, name):
    pretend_gpu(capability, None)
    assert cuda._call._faster_fp32.__wrapped__(0) == name


@pytest.mark.slow
def test_the_import_is_light():
    code = (
        "import sys, torch; before = set(sys.modules); import pyg_lib\n"
        "heavy = {'torch_geometric', 'triton', 'scipy', 'tvm_ffi', 'torch._dynamo'}\n"
        "print(heavy & set(sys.modules) - before, torch.cuda.is_initialized())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["set()", "False"]
