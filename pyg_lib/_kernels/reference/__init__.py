"""Every primitive in pure torch: the fallback on any device."""

from pyg_lib._kernels.reference import (  # noqa: F401
    assembly,
    grouped,
    matching,
    matmul,
    points,
    relational,
    sampler,
    segment,
    sort,
)
