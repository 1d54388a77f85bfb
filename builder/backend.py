"""The build backend: that of setuptools, plus CUTLASS when the CUDA library is to be built.

The CUTLASS wheel pulls in SciPy and cuda-python, which a CPU build should not wait for.
"""

from typing import Any

from setuptools.build_meta import *  # noqa: F403

from builder.toolchain import find_toolchain


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return ["nvidia-cutlass==4.2.0.0"] if find_toolchain().nvcc else []


get_requires_for_build_editable = get_requires_for_build_wheel
