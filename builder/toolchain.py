"""Finds the compilers and the GPU targets, and so decides which libraries get built."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass

Version = tuple[int, int]

OLDEST_CUDA = (12, 1)
OLDEST_GPU = (8, 0)
# Registers were counted with this compiler, for this chip. Elsewhere a spill only warns.
TUNED_NVCC, TUNED_CHIP = "V13.0.88", "sm_90a"
TARGETS_WITHOUT_A_GPU = "8.0 9.0+PTX"
# The names that torch knows.
TARGETS_BY_NAME = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
}


@dataclass(frozen=True)
class Toolchain:
    cxx: tuple[str, ...] = ()
    nvcc: str | None = None
    gencodes: tuple[str, ...] = ()
    refuses_spills: bool = False

    @property
    def devices(self) -> list[str]:
        """The device types that get a native library."""
        return [name for name, compiler in [("cpu", self.cxx), ("cuda", self.nvcc)] if compiler]


class _NoCuda(Exception):
    """Why the CUDA library cannot be built here."""


def find_toolchain() -> Toolchain:
    force_cuda = os.environ.get("FORCE_CUDA", "")
    if force_cuda not in ("", "0", "1"):
        sys.exit(f"pyg_lib: FORCE_CUDA must be 0 or 1, but it is {force_cuda!r}")

    cxx = _find_cxx()
    if force_cuda == "0":
        return Toolchain(cxx)
    try:
        if not cxx:
            raise _NoCuda("no C++ compiler was found (install g++ or clang++, or set CXX)")
        gpus = _find_gpus()
        if not gpus and not force_cuda:
            raise _NoCuda("no GPU was found (FORCE_CUDA=1 builds without one)")
        targets = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
        if targets in ("", "native"):
            targets = gpus or TARGETS_WITHOUT_A_GPU
        nvcc = _find_nvcc()
        flags = gencodes(targets, _architectures_of(nvcc))
        if not flags:
            raise _NoCuda(f"none of the targets {targets!r} is {_dotted(OLDEST_GPU)} or newer")
        chips = set(re.findall(r"sm_\w+", " ".join(flags)))
        return Toolchain(cxx, nvcc, flags, TUNED_NVCC in _banner(nvcc) and chips == {TUNED_CHIP})
    except _NoCuda as reason:
        if force_cuda:
            sys.exit(f"pyg_lib: FORCE_CUDA=1, but {reason}")
        print(f"pyg_lib: not building {'for CUDA' if cxx else 'native code'}: {reason}")
        return Toolchain(cxx)


def gencodes(targets: str, known: Collection[Version] = ()) -> tuple[str, ...]:
    """The flags for a list like TORCH_CUDA_ARCH_LIST, and an nvcc with `known` architectures."""
    for name in sorted(TARGETS_BY_NAME, key=len, reverse=True):  # "Ampere+Tegra" before "Ampere".
        targets = targets.replace(name, TARGETS_BY_NAME[name])

    flags = set()
    for target in re.findall(r"[^\s;,]+", targets):
        match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)*", target)
        if not match:
            sys.exit(
                "pyg_lib: TORCH_CUDA_ARCH_LIST must hold targets like '8.0;8.6 9.0a 12.0+PTX', "
                f"but it holds {target!r}"
            )
        major, minor, suffix, ptx = match.groups()
        version = int(major), int(minor)
        if version < OLDEST_GPU:
            print(f"pyg_lib: dropping target {target}: such GPUs run the pure-torch fallback")
            continue
        if version not in known and (older := [each for each in known if each < version]):
            print(f"pyg_lib: nvcc is too old for {target}: shipping PTX for {_dotted(max(older))}")
            flags.add(_ptx("{}{}".format(*max(older))))
            continue
        # TMA and wgmma kernels need 90a. Its PTX would run on no later chip, so PTX stays plain.
        plain = major + minor
        specific = "90a" if plain == "90" else plain + suffix
        flags.add(f"-gencode=arch=compute_{specific},code=sm_{specific}")
        if ptx:
            flags.add(_ptx(plain))
    return tuple(sorted(flags))


def _ptx(architecture: str) -> str:
    """The flag for code that the driver compiles, for that GPU or any later one."""
    return f"-gencode=arch=compute_{architecture},code=compute_{architecture}"


def _find_cxx() -> tuple[str, ...]:
    if os.name != "posix":
        return ()
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    return next((tuple(command) for command in candidates if shutil.which(command[0])), ())


def _find_nvcc() -> str:
    if home := os.environ.get("CUDA_HOME"):
        nvcc = shutil.which(f"{home}/bin/nvcc")
        where = f"in CUDA_HOME ({home})"
    else:
        nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
        where = "on PATH or in /usr/local/cuda"
    cure = f"install CUDA {_dotted(OLDEST_CUDA)} or newer, and point CUDA_HOME at it"
    if not nvcc:
        raise _NoCuda(f"there is no nvcc {where}; {cure}")

    release = re.search(r"release (\d+)\.(\d+)", _banner(nvcc))
    if not release or (int(release[1]), int(release[2])) < OLDEST_CUDA:
        raise _NoCuda(f"{nvcc} reports {release[0] if release else 'no release'}; {cure}")
    return nvcc


def _banner(nvcc: str) -> str:
    return subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout


def _architectures_of(nvcc: str) -> list[Version]:
    listing = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
    return [divmod(int(number), 10) for number in re.findall(r"compute_(\d+)", listing)]


def _find_gpus() -> str:
    """The compute capabilities of the visible GPUs, from the driver: the build has no torch."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    count, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ""
    found = []
    for device in range(count.value):
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        found.append(_dotted((major.value, minor.value)))
    return " ".join(found)


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
