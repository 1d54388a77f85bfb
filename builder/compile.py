"""Writes the ninja file and runs it. Paths are relative to the project's root."""

import filecmp
import importlib.util
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from builder.toolchain import Toolchain

BUILD = Path("build/native")
# Sources outside a device's folder are built into both libraries.
SOURCES = {
    "cpu": ["csrc/*/*.cpp", "csrc/*/cpu/**/*.cpp"],
    "cuda": ["csrc/*/*.cpp", "csrc/*/cuda/**/*.cu", "csrc/*/cuda/**/*.cpp"],
}
# The products. The segment kernels wait for memory, and give up a few registers for more warps.
MUST_NOT_SPILL = "csrc/matmul/cuda/instances"

COMMON_FLAGS = ["-std=c++17", "-O3", "-DNDEBUG", "-Icsrc"]
HOST_FLAGS = ["-fPIC", "-pthread", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]
# These allow fused multiply-adds and branch-free selects; NaN and infinity keep their meaning.
CPU_FLAGS = ["-ffp-contract=fast", "-fno-trapping-math", "-Wall", "-Wextra"]
# Catch a missing symbol now and not at import, and keep our static cudart apart from torch's.
LINKER_FLAGS = ["--no-undefined", "--exclude-libs=ALL"] if sys.platform == "linux" else []
LIBRARIES = "-ltvm_ffi -ldl"  # Before glibc 2.34, dlsym has a library of its own.


def compile_library(device: str, toolchain: Toolchain) -> Path:
    """Brings the library for "cpu" or "cuda" up to date, and returns its path."""
    library = BUILD / f"libpyg_{device}.so"
    compiler, linker = _commands(device, toolchain)
    sources = sorted(path for pattern in SOURCES[device] for path in Path().glob(pattern))
    sources.append(_write_source_hash(device))
    objects = {f"{BUILD / device / source}.o": source for source in sources}
    rules = [
        f"builddir = {BUILD / device}",
        "rule compile",
        f"  command = {_escape(compiler)} $own_flags -MD -MF $out.d -c $in -o $out",
        "  description = compiling $in",
        "  depfile = $out.d",
        "  deps = gcc",
        "rule link",
        f"  command = {_escape(linker)} $in {LIBRARIES} -o $out",
        "  description = linking $out",
        *(
            f"build {target}: compile {source}\n  own_flags = {_spill_flags(source, toolchain)}"
            for target, source in objects.items()
        ),
        f"build {library}: link {' '.join(objects)}",
    ]
    ninja_file = BUILD / f"{device}.ninja"
    ninja_file.write_text("\n".join(rules) + "\n")

    jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS") else []
    if subprocess.run([_find_ninja(), "-f", ninja_file, *jobs]).returncode:
        sys.exit(f"pyg_lib: building {library.name} failed; the compiler's message is above")
    return library


def _spill_flags(source: Path, toolchain: Toolchain) -> str:
    if not source.is_relative_to(MUST_NOT_SPILL):
        return ""
    is_error = toolchain.refuses_spills and not os.environ.get("NVCC_FLAGS")  # -G spills by design.
    return "-Xptxas=--warn-on-spills" + ",--warning-as-error" * is_error


def _write_source_hash(device: str) -> Path:
    """A source that tells the loader what the library was built from."""
    value = runpy.run_path("pyg_lib/_kernels/sources.py")["source_hash"](Path(), device)
    text = (
        '#include "common/export.h"\n'
        f"static int64_t source_hash() {{ return {value}; }}\n"
        "PYG_EXPORT(source_hash, source_hash)\n"
    )
    path = BUILD / f"{device}_source_hash.cpp"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def _commands(device: str, toolchain: Toolchain) -> tuple[list[str], list[str]]:
    """The compile and link commands, less their inputs and outputs."""
    ffi_headers = _mirror("apache-tvm-ffi", "tvm_ffi/include")
    compile_flags = [*COMMON_FLAGS, "-isystem", ffi_headers]
    link_flags = ["-shared", "-L" + _mirror("apache-tvm-ffi", "tvm_ffi/lib")]

    if device == "cpu":
        cxx = [*toolchain.cxx, *HOST_FLAGS]
        extra = shlex.split(os.environ.get("CXXFLAGS", ""))
        link_flags += [f"-Wl,{flag}" for flag in LINKER_FLAGS]
        return [*cxx, *compile_flags, *CPU_FLAGS, *extra], [*cxx, *link_flags, *extra]

    nvcc = [str(toolchain.nvcc), *toolchain.gencodes, "-Xcompiler=" + ",".join(HOST_FLAGS)]
    extra = shlex.split(os.environ.get("NVCC_FLAGS", ""))
    cutlass = _mirror("nvidia-cutlass", "cutlass_library/source/include")
    compile_flags += ["--expt-relaxed-constexpr", "-Ipyg_lib/include", "-isystem", cutlass]
    link_flags += ["-cudart=static", *(f"-Xlinker={flag}" for flag in LINKER_FLAGS)]
    return [*nvcc, *compile_flags, *extra], [*nvcc, *link_flags, *extra]


def _mirror(distribution: str, folder: str) -> str:
    """Copies a folder of an installed package into the build, touching only what differs.

    Build isolation unpacks the package anew on every install, with new paths and times, and
    either would make ninja start over.
    """
    package = Path(folder).parts[0]
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"pyg_lib: the build needs {distribution}; install it, or build with pip")

    def copy_if_changed(source: str, target: str) -> None:
        if not (Path(target).exists() and filecmp.cmp(source, target, shallow=False)):
            shutil.copyfile(source, target)

    original = Path(spec.origin).parents[1] / folder
    shutil.copytree(original, BUILD / folder, copy_function=copy_if_changed, dirs_exist_ok=True)
    return str(BUILD / folder)


def _find_ninja() -> str:
    ninja = shutil.which("ninja") or shutil.which("ninja", path=sysconfig.get_path("scripts"))
    return ninja or sys.exit("pyg_lib: the build needs ninja; install it, or build with pip")


def _escape(command: list[str]) -> str:
    return shlex.join(command).replace("$", "$$")
