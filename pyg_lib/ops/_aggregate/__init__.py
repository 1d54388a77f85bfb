"""Reductions over the neighbours of a graph: what the fused convolutions run on."""
