"""Every kernel in pure torch: its definition, and the fallback on any device."""

from pyg_lib._kernels.protocols import Kernels
from pyg_lib._kernels.reference import (
    assembly,
    attention,
    blocks,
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
    triples,
    typed_attention,
)

KERNELS = Kernels(
    assembly=assembly,
    attention=attention,
    blocks=blocks,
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
    typed_attention=typed_attention,
    triples=triples,
)
