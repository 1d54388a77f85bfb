"""The products along the edges of a graph."""

# Pickles of release 1.0 look for it here.
from pyg_lib.ops._relational.matmul import relational_matmul as relational_matmul
