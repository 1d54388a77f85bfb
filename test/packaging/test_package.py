"""The home folder, the CUDA version, the include folder and the decorators for tests."""

import importlib.util
import inspect
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pyg_lib
from pyg_lib import testing
from pyg_lib._kernels import loader


def test_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(pyg_lib.home, "_chosen", None)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PYG_LIB_HOME", raising=False)
    assert pyg_lib.get_home_dir() == str(tmp_path / ".cache" / "pyg_lib")
    monkeypatch.setenv("PYG_LIB_HOME", "~/graphs")
    assert pyg_lib.get_home_dir() == str(tmp_path / "graphs")
    pyg_lib.set_home_dir("~/as typed/")
    assert pyg_lib.get_home_dir() == "~/as typed/"
    assert list(tmp_path.iterdir()) == []


def test_the_cuda_version_comes_from_the_library(monkeypatch):
    def missing(_):
        raise loader.Unavailable

    monkeypatch.setattr(loader, "load", missing)
    assert pyg_lib.cuda_version() == torch.ops.pyg.cuda_version() == -1
    monkeypatch.setattr(loader, "load", lambda _: SimpleNamespace(cuda_version=lambda: 12080))
    assert pyg_lib.cuda_version() == torch.ops.pyg.cuda_version() == 12080


def test_a_cuda_build_knows_its_version(cuda):
    assert pyg_lib.cuda_version() >= 12010


def test_the_include_folder_holds_the_header():
    assert "void copy_async(" in Path(pyg_lib.include_dir(), "pyg_lib/copy.cuh").read_text()


def test_with_seed():
    seeds = []

    @testing.withSeed
    def record(tmp_path):
        seeds.append(torch.initial_seed())
        return seeds

    torch.manual_seed(0)
    assert (record(tmp_path=None), seeds) == (None, [12345])
    assert list(inspect.signature(record).parameters) == ["tmp_path"]


@pytest.mark.parametrize(("has_gpu", "ids"), [(False, ["cpu"]), (True, ["cpu", "cuda:0"])])
def test_the_marks(monkeypatch, has_gpu, ids):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)

    @testing.onlyTriton
    @testing.onlyCUDA
    @testing.withCUDA
    def test(device):
        pass

    devices, only_cuda, only_triton = test.pytestmark
    assert devices.args == ("device", list(map(torch.device, ids)))
    assert devices.kwargs == {"ids": ids}
    assert only_cuda.args == (not has_gpu,)
    assert only_triton.args == (importlib.util.find_spec("triton") is None,)
