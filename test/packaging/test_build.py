"""The build logic, on a project with one tiny source file."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from builder import backend, toolchain
from builder import compile as compiling

DATA = ["pyg_lib/include/pyg_lib/copy.cuh", "pyg_lib/py.typed"]
SM80 = "-gencode=arch=compute_80,code=sm_80"
SM86 = "-gencode=arch=compute_86,code=sm_86"
SM90A = "-gencode=arch=compute_90a,code=sm_90a"
PTX90 = "-gencode=arch=compute_90,code=compute_90"
SM120 = "-gencode=arch=compute_120,code=sm_120"
PTX120 = "-gencode=arch=compute_120,code=compute_120"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("FORCE_CUDA", "TORCH_CUDA_ARCH_LIST", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ("8.0;8.6 9.0a 12.0+PTX", {SM80, SM86, SM90A, SM120, PTX120}),
        ("9.0 9.0a", {SM90A}),
        ("9.0a+PTX", {SM90A, PTX90}),
        ("Turing;Hopper+PTX", {SM90A, PTX90}),
        ("Maxwell;Ampere", {SM80, SM86, "-gencode=arch=compute_86,code=compute_86"}),
        ("Ampere+Tegra", {"-gencode=arch=compute_87,code=sm_87"}),
    ],
)
def test_targets(targets, expected):
    assert sorted(toolchain.gencodes(targets)) == sorted(expected)


def test_every_name_of_torch_means_the_same_here():
    source = Path(torch.__file__).with_name("utils").joinpath("cpp_extension.py").read_text()
    names = re.findall(r"""\(['"]([A-Z][\w+]+)['"], ['"](\d+\.\d[^'"]*)['"]\)""", source)
    assert len(names) >= 14
    for name, numbers in names:
        assert toolchain.gencodes(name) == toolchain.gencodes(numbers)


def test_the_architectures_come_from_nvcc(nvcc):
    assert {(8, 0), (8, 6), (9, 0)} <= set(toolchain._architectures_of(nvcc))


def test_old_targets_are_dropped_aloud(capsys):
    assert toolchain.gencodes("7.5 8.0") == (SM80,)
    assert "dropping target 7.5" in capsys.readouterr().out


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretends to have the given GPUs, release of nvcc and environment."""

    def pretend(gpus="", release="12.4", knows="75 80 86 87 89 90", **environment):
        monkeypatch.setattr(toolchain, "_find_gpus", lambda: gpus)
        for name, value in {"CUDA_HOME": str(tmp_path), "CXX": "true", **environment}.items():
            monkeypatch.setenv(name, value)
        if release:
            nvcc = tmp_path / "bin/nvcc"
            nvcc.parent.mkdir()
            nvcc.write_text(
                f"#!/bin/sh\ncase $1 in\n--version) echo release {release}, V{release}.88;;\n"
                f"--list-gpu-arch) printf 'compute_%s\\n' {knows};;\nesac\n"
            )
            nvcc.chmod(0o755)

    return pretend


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"gpus": "9.0 8.6 9.0"}, {SM86, SM90A}),
        ({"gpus": "9.0", "TORCH_CUDA_ARCH_LIST": "8.0"}, {SM80}),
        ({"gpus": "9.0", "TORCH_CUDA_ARCH_LIST": "native"}, {SM90A}),
        ({"gpus": "12.0"}, {PTX90}),
        ({"gpus": "8.6 12.1", "knows": "86 120 90 100"}, {SM86, PTX120}),
        ({"gpus": "9.0", "TORCH_CUDA_ARCH_LIST": "9.0;10.0a;Blackwell"}, {SM90A, PTX90}),
        ({"FORCE_CUDA": "1"}, {SM80, SM90A, PTX90}),
        ({"TORCH_CUDA_ARCH_LIST": "8.0"}, set()),
        ({"gpus": "9.0", "FORCE_CUDA": "0"}, set()),
        ({"gpus": "9.0", "release": None}, set()),
        ({"gpus": "9.0", "release": "11.8"}, set()),
        ({"gpus": "7.5"}, set()),
    ],
)
def test_when_cuda_is_built(machine, setting, expected):
    machine(**setting)
    found = toolchain.find_toolchain()
    assert set(found.gencodes) == expected
    assert found.devices == (["cpu", "cuda"] if expected else ["cpu"])
    assert bool(backend.get_requires_for_build_wheel()) == bool(expected)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"release": None}, "there is no nvcc in CUDA_HOME"),
        ({"release": "12.0"}, "release 12.0; install CUDA 12.1"),
        ({"CXX": "no-such-compiler"}, r"no C\+\+ compiler"),
        ({"TORCH_CUDA_ARCH_LIST": "7.0"}, "none of the targets '7.0'"),
        ({"TORCH_CUDA_ARCH_LIST": "sm_90"}, "but it holds 'sm_90'"),
        ({"FORCE_CUDA": "yes"}, "must be 0 or 1, but it is 'yes'"),
    ],
)
def test_a_forced_cuda_build_says_what_is_wrong(machine, setting, message):
    machine(**{"FORCE_CUDA": "1", **setting})
    with pytest.raises(SystemExit, match=message):
        toolchain.find_toolchain()


@pytest.mark.parametrize(
    ("setting", "refuses"),
    [
        ({"release": "13.0", "gpus": "9.0"}, True),
        ({"release": "13.0", "gpus": "8.0 9.0"}, False),
        ({"release": "12.4", "gpus": "9.0"}, False),
        ({"release": "13.0", "gpus": "9.0", "NVCC_FLAGS": "-G"}, False),
    ],
)
def test_a_spill_fails_only_the_build_that_was_tuned(machine, setting, refuses):
    machine(**setting)
    found, products = toolchain.find_toolchain(), Path(compiling.MUST_NOT_SPILL, "tf32.cu")
    assert "--warn-on-spills" in compiling._spill_flags(products, found)
    assert ("--warning-as-error" in compiling._spill_flags(products, found)) == refuses
    assert not compiling._spill_flags(Path("csrc/matmul/cpu/block.cpp"), found)


@pytest.fixture
def project(tmp_path, pytestconfig):
    root, copy = pytestconfig.rootpath, tmp_path / "a project"
    shutil.copytree(root / "builder", copy / "builder")
    copied = ["setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE", *DATA]
    copied += ["pyg_lib/_kernels/loader.py", "pyg_lib/_kernels/sources.py"]
    copied += [path.relative_to(root) for path in root.glob("csrc/common/*.h")]
    files = {name: (root / name).read_text() for name in copied} | {
        "README.md": "",
        "pyg_lib/__init__.py": '__version__ = "1.0.0"',
        "csrc/toy/value.h": "constexpr int kValue = 1;\n",
        "csrc/toy/cpu/toy.cpp": """
            #include <tvm/ffi/c_api.h>
            #include "toy/value.h"
            extern "C" [[gnu::visibility("default")]]
            int __tvm_ffi_value(void*, const TVMFFIAny*, int, TVMFFIAny* result) {
              result->type_index = kTVMFFIInt;
              result->v_int64 = kValue;
              return 0;
            }
        """,
    }
    for name, text in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text(text)
    return copy


def build(project, command="build_ext --inplace", **environment):
    return subprocess.run(
        [sys.executable, "setup.py", *command.split()],
        cwd=project,
        env={**os.environ, "FORCE_CUDA": "0", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def loader(project):
    spec = importlib.util.spec_from_file_location("loader", project / "pyg_lib/_kernels/loader.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.slow
def test_a_rebuild_follows_headers_and_does_no_more(project):
    assert "compiling csrc/toy/cpu/toy.cpp" in build(project).stdout
    assert "no work to do" in build(project).stdout
    (project / "csrc/toy/value.h").write_text("constexpr int kValue = 2;\n")
    assert build(project).returncode == 0
    assert loader(project).load("cpu").value() == 2


@pytest.mark.parametrize(
    ("header", "message"),
    [("#error broken", "broken"), ("extern int kValue;", "kValue")],
    ids=["compile", "link"],
)
@pytest.mark.slow
def test_an_error_fails_the_build(project, header, message):
    (project / "csrc/toy/value.h").write_text(header)
    result = build(project)
    assert result.returncode != 0
    assert message in result.stdout


@pytest.mark.slow
def test_a_wheel_holds_only_what_its_own_build_made(project):
    def wheel(**environment):
        shutil.rmtree(project / "dist", ignore_errors=True)
        build(project, "build --build-lib build/lib bdist_wheel", **environment).check_returncode()
        (path,) = project.glob("dist/*.whl")
        with zipfile.ZipFile(path) as archive:
            return path.name, [name for name in archive.namelist() if name.endswith(".so")]

    (project / "pyg_lib/libpyg_cuda.so").touch()
    name, libraries = wheel()
    assert name.startswith("pyg_lib-1.0.0-py3-none-")
    assert not name.endswith("-any.whl")
    assert libraries == ["pyg_lib/libpyg_cpu.so"]
    assert wheel(CXX="no-such-compiler") == ("pyg_lib-1.0.0-py3-none-any.whl", [])


@pytest.mark.parametrize("environment", [{}, {"CXX": "no-such-compiler"}])
@pytest.mark.slow
def test_the_data_files_reach_a_wheel_made_from_the_sdist(project, tmp_path, environment):
    build(project, "sdist").check_returncode()
    shutil.unpack_archive(project / "dist/pyg_lib-1.0.0.tar.gz", tmp_path)
    unpacked = tmp_path / "pyg_lib-1.0.0"
    build(unpacked, "bdist_wheel", **environment).check_returncode()
    (wheel,) = unpacked.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        for name in DATA:
            assert archive.read(name) == (project / name).read_bytes()


@pytest.mark.parametrize(
    ("environment", "expected"), [({}, ["libpyg_cpu.so"]), ({"CXX": "no-such-compiler"}, [])]
)
@pytest.mark.slow
def test_a_build_in_place_removes_the_libraries_that_it_skips(project, environment, expected):
    for device in ("cpu", "cuda"):
        (project / f"pyg_lib/libpyg_{device}.so").touch()
    build(project, **environment).check_returncode()
    assert [path.name for path in project.glob("pyg_lib/*.so")] == expected
