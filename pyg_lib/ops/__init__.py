"""The ops. Importing this package registers their `torch.ops.pyg` forms."""

from pyg_lib.ops._grouped import grouped_matmul
from pyg_lib.ops._segment import segment_matmul, segment_outer

__all__ = ["grouped_matmul", "segment_matmul", "segment_outer"]
