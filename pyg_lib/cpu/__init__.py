"""Launchers of the native CPU kernels: they allocate the results and split off work for BLAS."""
