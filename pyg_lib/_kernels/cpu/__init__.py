"""Launchers of the CPU kernels. They allocate the results, and split off work for BLAS."""

import dataclasses

from pyg_lib._kernels import reference
from pyg_lib._kernels.cpu import (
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
    table,
)
from pyg_lib._kernels.cpu._call import call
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
    table=table,
    typed_attention=TypedAttention(call),
    triples=Triples(call, reference.triples.narrow_ids),
)
