from pyg_lib._backend import kernels_for  # noqa: F401
