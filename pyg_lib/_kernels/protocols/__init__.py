"""What a backend offers, family by family. `reference` defines each kernel."""

from dataclasses import dataclass

from pyg_lib._kernels.protocols.attention import Attention
from pyg_lib._kernels.protocols.features import Features
from pyg_lib._kernels.protocols.graph import Assembly, Matching, Planner
from pyg_lib._kernels.protocols.matmul import Blocks, Grouped, Matmul, Relational
from pyg_lib._kernels.protocols.points import Points, Spline
from pyg_lib._kernels.protocols.reduce import Gather, Groups
from pyg_lib._kernels.protocols.sampler import Sampler, Table
from pyg_lib._kernels.protocols.sort import Ids, Sort
from pyg_lib._kernels.protocols.triples import Triples
from pyg_lib._kernels.protocols.typed_attention import TypedAttention


@dataclass(frozen=True, slots=True, kw_only=True)
class Kernels:
    """One backend. A family that it has no kernels for is the reference's."""

    assembly: Assembly
    attention: Attention
    blocks: Blocks
    features: Features
    gather: Gather
    grouped: Grouped
    groups: Groups
    ids: Ids
    matching: Matching
    matmul: Matmul
    planner: Planner
    points: Points
    relational: Relational
    sampler: Sampler
    sort: Sort
    spline: Spline
    table: Table
    typed_attention: TypedAttention
    triples: Triples
