"""Launchers of the CUDA kernels. They allocate all that a kernel writes."""

from pyg_lib._kernels.cuda import assembly, matching, matmul, points, sampler, segment, sort, spline  # noqa: F401
