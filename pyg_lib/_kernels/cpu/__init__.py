"""Launchers of the native CPU kernels: they allocate the results and split off work for BLAS."""

from pyg_lib._kernels.cpu import (  # noqa: F401
    assembly,
    grouped,
    matching,
    matmul,
    narrow,
    points,
    relational,
    sampler,
    segment,
    sort,
)
