"""Every kernel in pure torch: its definition, and the fallback on any device."""

from pyg_lib._kernels.protocols import Kernels
from pyg_lib._kernels.reference import (
    assembly,
    attention,
    features,
    grouped,
    groups,
    ids,
    matching,
    matmul,
    planner,
    points,
    relational,
    sampler,
    segment,
    sort,
    spline,
    table,
)

KERNELS = Kernels(
    assembly=assembly,
    attention=attention,
    features=features,
    gather=segment,
    grouped=grouped,
    groups=groups.ScatteredGroups(ids),
    ids=ids,
    matching=matching,
    matmul=matmul,
    planner=planner,
    points=points,
    relational=relational,
    sampler=sampler,
    sort=sort,
    spline=spline,
    table=table,
)
