"""Launchers of the CUDA kernels. They allocate the results."""

import dataclasses

from pyg_lib._kernels import reference
from pyg_lib._kernels.cuda import (
    assembly,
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
    triples,
)
from pyg_lib._kernels.cuda._call import call
from pyg_lib._kernels.native.attention import Attention
from pyg_lib._kernels.native.blocks import Blocks
from pyg_lib._kernels.native.triples import Triples
from pyg_lib._kernels.native.typed_attention import TypedAttention

KERNELS = dataclasses.replace(
    reference.KERNELS,
    assembly=assembly,
    attention=Attention(call),
    blocks=Blocks(call),
    features=features,
    gather=segment,
    grouped=grouped,
    groups=groups.Groups(ids, sort, segment),
    ids=ids,
    matching=matching,
    matmul=matmul,
    planner=planner,
    points=points,
    relational=relational,
    sampler=sampler,
    sort=sort,
    spline=spline,
    typed_attention=TypedAttention(call),
    triples=Triples(call, triples.narrow_ids),
)
