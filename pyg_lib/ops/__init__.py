"""The ops. Importing this package registers their `torch.ops.pyg` forms."""

import importlib

from pyg_lib._runtime import stored_names
from pyg_lib.ops._attention.attention import graph_attention
from pyg_lib.ops._matmul import flops
from pyg_lib.ops._matmul.grouped import grouped_matmul
from pyg_lib.ops._matmul.segment import segment_matmul, segment_outer
from pyg_lib.ops._matmul.syrk import batched_syrk, segment_syrk
from pyg_lib.ops._matmul.typed import typed_matmul
from pyg_lib.ops._points.fps import fps
from pyg_lib.ops._points.graclus import graclus_cluster
from pyg_lib.ops._points.grid import grid_cluster
from pyg_lib.ops._points.neighbors import knn, nearest, radius
from pyg_lib.ops._prediction.ranking import link_ranks, top_links
from pyg_lib.ops._prediction.scores import link_scores
from pyg_lib.ops._reduce.coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from pyg_lib.ops._reduce.csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)
from pyg_lib.ops._reduce.sampled import sampled_add, sampled_div, sampled_mul, sampled_sub
from pyg_lib.ops._reduce.scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from pyg_lib.ops._reduce.softmax import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
    softmax_csr,
)
from pyg_lib.ops._relational.assemble import assemble
from pyg_lib.ops._relational.matmul import relational_matmul
from pyg_lib.ops._sort.index_sort import index_sort
from pyg_lib.ops._spline.basis import spline_basis
from pyg_lib.ops._spline.weighting import spline_weighting
from pyg_lib.ops.plans import EdgePlan, RelationPlan, TypePlan
from pyg_lib.sampler import edge_sample

# Only layers call the ops of these, but a stored program names them where there is no PyG.
for _module in "_aggregate.neighbors", "_graph.replan", "_relational.bases":
    importlib.import_module(f"{__name__}.{_module}")

flops.register_when_imported()

__all__ = [
    "EdgePlan",
    "RelationPlan",
    "TypePlan",
    "assemble",
    "batched_syrk",
    "edge_sample",
    "fps",
    "gather_coo",
    "gather_csr",
    "graclus_cluster",
    "graph_attention",
    "grid_cluster",
    "grouped_matmul",
    "index_sort",
    "knn",
    "link_ranks",
    "link_scores",
    "nearest",
    "radius",
    "relational_matmul",
    "sampled_add",
    "sampled_div",
    "sampled_mul",
    "sampled_sub",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_matmul",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_outer",
    "segment_sum_coo",
    "segment_sum_csr",
    "segment_syrk",
    "softmax_csr",
    "spline_basis",
    "spline_weighting",
    "top_links",
    "typed_matmul",
]

stored_names.publish(__name__)
