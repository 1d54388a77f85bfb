"""What was installed beside the Python: the CUDA version of the kernels, and the headers."""

from pathlib import Path

from pyg_lib._kernels import loader
from pyg_lib._runtime.dispatch import define_opaque


def include_dir() -> str:
    """The folder to give a compiler, for it to find `<pyg_lib/copy.cuh>`.

    Examples:
        >>> from pathlib import Path
        >>> Path(include_dir(), "pyg_lib", "copy.cuh").is_file()
        True
    """
    return str(Path(__file__).parents[1] / "include")


def cuda_version() -> int:
    """The CUDA version that built the kernels, such as 12080 for 12.8, or -1 if there are none.

    Examples:
        >>> cuda_version() == -1 or cuda_version() >= 12000
        True
    """
    try:
        version: int = loader.load("cuda").cuda_version()
    except loader.Unavailable:
        return -1
    return version


define_opaque("cuda_version() -> int", cuda_version, cuda_version)
