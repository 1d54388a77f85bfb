"""Ops on point clouds, and clustering. Their results are int64 and have no gradient."""
