"""Each way in which a library fails to load. A new process meets it, since some could crash one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyg_lib._kernels import loader

pytestmark = pytest.mark.slow

PROGRAM = """
import warnings, torch, pyg_lib

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for device in "cpu", "cpu:0":
        x, ids = torch.ones(2, 2, device=device, requires_grad=True), torch.tensor([1, 0])
        pyg_lib.ops.typed_matmul(x, ids, torch.ones(2, 2, 3)).sum().backward()
        assert x.grad.tolist() == [[3, 3], [3, 3]]
        assert pyg_lib.sampler.random_walk(torch.arange(3), ids, ids, 1)[0].tolist() == [1, 0]
        assert pyg_lib.classes.CPUHashMap(ids, 0).get(ids).tolist() == [0, 1]
assert pyg_lib.backend("cpu").name == "reference"
(warning,) = caught
print(warning.message)
"""


@pytest.fixture
def library(tmp_path):
    """The CPU library in a copy of the package."""
    unwanted = shutil.ignore_patterns("libpyg_cuda.so")
    shutil.copytree(Path(loader.__file__).parents[1], tmp_path / "pyg_lib", ignore=unwanted)
    return tmp_path / "pyg_lib/libpyg_cpu.so"


def only_warning(library):
    environment = {**os.environ, "PYG_LIB_BACKEND": "auto"}
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.check_output(command, cwd=library.parents[1], env=environment, text=True)


def test_a_missing_library(library):
    library.unlink()
    assert re.search(r"CPU library is not in .*no C\+\+ compiler.*Install g", only_warning(library))


def test_a_missing_cuda_library_in_a_clone(monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "_PACKAGE", tmp_path)
    monkeypatch.setattr(loader, "_SOURCES", tmp_path)
    with pytest.raises(loader.Unavailable, match=r"pip install -e.*no nvcc.*FORCE_CUDA=1"):
        loader.load.__wrapped__("cuda")


def test_a_file_that_is_no_library(library):
    os.truncate(library, 0)
    assert re.search(r"(?s)libpyg_cpu.so cannot be loaded.*Reinstall", only_warning(library))


@pytest.mark.parametrize("source", ["sort/cpu/shuffle.cpp", "reduce/cells.h"])
def test_a_library_that_is_older_than_its_clone(library, tmp_path, pytestconfig, source):
    shutil.copytree(pytestconfig.rootpath / "csrc", tmp_path / "csrc")
    with (tmp_path / "csrc" / source).open("a") as file:
        file.write("// A change.\n")
    assert "built from other sources. Run `pip install -e .`" in only_warning(library)


def test_loading_leaves_the_process_as_it_was():
    code = """
import ctypes, faulthandler, os, torch, pyg_lib
faulthandler.enable()
switch, before = "PYTORCH_NVML_BASED_CUDA_CHECK", dict(os.environ)
torch.cuda.is_available = lambda: print("asks the driver") if os.environ.get(switch) != "1" else 0
print(pyg_lib.backend("cpu").name, os.environ == before, flush=True)
ctypes.string_at(0)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "cpu True\n"
    assert "Fatal Python error: Segmentation fault" in result.stderr


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        ("0.1.10", "cannot be imported (undefined symbol)"),
        ("0.1.4", "unsupported version 0.1.4"),
        ("0.2.0rc1", "unsupported version 0.2.0rc1"),
    ],
)
def test_another_tvm_ffi(library, tmp_path, version, cause):
    (tmp_path / "tvm_ffi.py").write_text("raise ImportError('undefined symbol')")
    record = tmp_path / f"apache_tvm_ffi-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: apache-tvm-ffi\nVersion: {version}\n")
    assert f"{cause}. Reinstall apache-tvm-ffi>=" in only_warning(library)


def test_the_loader_accepts_the_tvm_ffi_that_pip_installs(pytestconfig):
    assert f'"{loader.FFI_REQUIREMENT}"' in (pytestconfig.rootpath / "pyproject.toml").read_text()
