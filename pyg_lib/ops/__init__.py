"""The ops. Importing this package registers their `torch.ops.pyg` forms."""

from pyg_lib.ops._grouped import grouped_matmul
from pyg_lib.ops._relational import relational_matmul
from pyg_lib.ops._segment import segment_matmul, segment_outer
from pyg_lib.ops._typed import typed_matmul
from pyg_lib.ops.plans import RelationPlan, TypePlan

__all__ = [
    "RelationPlan",
    "TypePlan",
    "grouped_matmul",
    "relational_matmul",
    "segment_matmul",
    "segment_outer",
    "typed_matmul",
]
