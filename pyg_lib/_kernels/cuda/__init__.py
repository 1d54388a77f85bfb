"""Launchers of the CUDA kernels. They allocate all that a kernel writes."""

from pyg_lib._kernels.cuda import (  # noqa: F401
    assembly,
    grouped,
    matching,
    matmul,
    points,
    relational,
    sampler,
    segment,
    sort,
    spline,
)
