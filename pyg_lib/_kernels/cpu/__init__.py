"""Launchers of the native CPU kernels: they allocate the results and split off work for BLAS."""

from pyg_lib._kernels.cpu import assembly, matching, matmul, narrow, points, sampler, segment, sort  # noqa: F401
