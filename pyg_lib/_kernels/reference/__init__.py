"""Every primitive in pure torch: the fallback on any device."""

from pyg_lib._kernels.reference import assembly, matching, matmul, points, sampler, segment, sort  # noqa: F401
