"""Optimizers for the [types, in, out] weights of heterogeneous layers."""

from pyg_lib.optim.muon import Muon

__all__ = ["Muon"]
