"""Greedy matching on CUDA runs in pure torch."""

from pyg_lib.reference import matching as reference

greedy_matching = reference.greedy_matching
