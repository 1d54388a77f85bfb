"""`cuda_version` and its op."""

from pyg_lib import _native
from pyg_lib._dispatch import define_opaque


def cuda_version() -> int:
    """The CUDA version that built the kernels, such as 12080 for 12.8, or -1 if there are none."""
    try:
        version: int = _native.load("cuda").cuda_version()
    except _native.Unavailable:
        return -1
    return version


define_opaque("cuda_version() -> int", cuda_version, cuda_version)
