import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from oracle import offsets

import pyg_lib
from pyg_lib import _backend, _native
from pyg_lib._config import Config


@pytest.fixture
def libraries(monkeypatch):
    """The native libraries that can be loaded: none, until a test adds one."""
    present = {}

    def load(device_type):
        if device_type not in present:
            raise _native.Unavailable("it was not built")
        return present[device_type]

    def forget():
        _backend.select.cache_clear()
        _backend._resolve.cache_clear()

    forget()
    monkeypatch.setattr(_native, "load", load)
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


def no_code(_):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("capability", "has_sm90", "wanted", "name", "cause"),
    [
        ((9, 0), lambda _: 1, "auto", "sm90", ""),
        ((9, 0), lambda _: 1, "sm80", "sm80", ""),
        ((8, 6), lambda _: 0, "auto", "sm80", ""),
        ((7, 5), None, "auto", "reference", "need compute capability 8.0, not 7.5"),
        ((12, 0), no_code, "auto", "reference", "TORCH_CUDA_ARCH_LIST=12.0"),
    ],
)
def test_the_choice_for_a_gpu(libraries, monkeypatch, capability, has_sm90, wanted, name, cause):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    libraries["cuda"] = SimpleNamespace(has_sm90=has_sm90)
    with pyg_lib.config.override(backend=wanted):
        backend = pyg_lib.backend("cuda:0")
    assert backend.name == name
    assert cause in (backend.cause or "")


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


def test_the_import_is_light():
    code = (
        "import sys, torch; before = set(sys.modules); import pyg_lib\n"
        "heavy = {'torch_geometric', 'triton', 'scipy', 'pymetis', 'tvm_ffi', 'torch._dynamo'}\n"
        "print(heavy & set(sys.modules) - before, torch.cuda.is_initialized())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["set()", "False"]
