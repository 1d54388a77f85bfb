"""The values of an assembled matrix on the CPU: the reference, on the native sum."""

import functools

from pyg_lib._kernels.cpu import segment
from pyg_lib._kernels.reference import assembly as reference

sum_links = functools.partial(reference.sum_links, gather_sum=segment.gather_sum)
