"""Scatter, segment and gather ops, and the softmax."""
