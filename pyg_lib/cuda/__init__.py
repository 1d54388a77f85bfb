"""Launchers of the CUDA kernels. They allocate all that a kernel writes."""
