"""The op `metis`. METIS trusts its input, so it gets only checked, simple, symmetric graphs."""

import heapq
from types import ModuleType

import torch
from torch import Tensor

from pyg_lib._kernels.reference.sampler import draw
from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._kernels.types.sampling import offsets_of
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.sampler._arguments import Arguments


def is_installed() -> bool:
    try:
        _import_pymetis()
    except ImportError:
        return False
    return True


def _kernel(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    pymetis = _import_pymetis()
    check = Arguments("metis", torch.device("cpu"))
    if num_partitions < 1:
        raise check.error(f"'num_partitions' must be at least 1, but it is {num_partitions}")
    graph = check.graph(rowptr.cpu(), col.cpu())
    num_nodes, dtype = graph.num_targets, getattr(torch, pymetis.zero_copy_dtype().name)
    node_weight = _weights(check, "node_weight", node_weight, num_nodes, dtype)
    edge_weight = _weights(check, "edge_weight", edge_weight, len(graph.col), dtype)
    source, target, edge_weight = _undirected(graph, edge_weight)

    if num_partitions >= num_nodes:  # METIS would print complaints.
        return torch.arange(num_nodes, device=rowptr.device)
    node_weight = _capped(node_weight, num_partitions)
    arrays = offsets_of(source, num_nodes), target, node_weight, edge_weight
    starts, adjacent, vweights, eweights = (array.to(dtype).numpy() for array in arrays)

    def cut(recursive: bool) -> Tensor:
        adjacency = pymetis.CSRAdjacency(starts, adjacent)
        _, parts = pymetis.part_graph(
            num_partitions, adjacency, vweights=vweights, eweights=eweights, recursive=recursive
        )
        return torch.tensor(parts, dtype=torch.int64, device=check.device)

    parts = cut(recursive)
    if not recursive and len(parts.unique()) < num_partitions:
        parts = cut(recursive=True)  # With few nodes to a part, only bisection keeps the balance.
    return _fill_empty_parts(parts, node_weight, num_partitions).to(rowptr.device)


def _import_pymetis() -> ModuleType:
    needs = "metis: needs NumPy and pymetis 2025.2.1 or newer: pip install -U numpy pymetis"
    try:
        import numpy  # noqa: F401, since pymetis uses it without requiring it.
        import pymetis
    except ImportError as error:
        raise ImportError(needs) from error
    if not hasattr(pymetis, "zero_copy_dtype"):
        raise ImportError(needs)
    return pymetis


def _capped(weight: Tensor, num_parts: int) -> Tensor:
    """No node outweighs a part. One that did would leave the parts beside its own empty."""
    heaviest = weight.topk(num_parts).values
    # What a part weighs if the 0, 1, 2, ... heaviest nodes each have one to themselves.
    rest = weight.sum() - heaviest.cumsum(0) + heaviest
    shares = -(-rest // torch.arange(num_parts, 0, -1, device=weight.device))
    return weight.clamp(max=max(int(shares[heaviest <= shares][0]), 1))


def _fill_empty_parts(parts: Tensor, weight: Tensor, num_parts: int) -> Tensor:
    """Each takes half the nodes of the heaviest part that has several."""
    sizes = parts.bincount(minlength=num_parts)
    if sizes.all():
        return parts
    donors: list[tuple[int, int, int, Tensor]] = []

    def offer(part: int, nodes: Tensor) -> None:
        if len(nodes) > 1:
            heapq.heappush(donors, (-int(weight[nodes].sum()), -len(nodes), part, nodes))

    for part, nodes in enumerate(parts.argsort(stable=True).split(sizes.tolist())):
        offer(part, nodes)
    for empty in (sizes == 0).nonzero().flatten().tolist():
        *_, part, nodes = heapq.heappop(donors)
        kept, given = nodes.chunk(2)
        parts[given] = empty
        offer(part, kept)
        offer(empty, given)
    return parts


def _weights(
    check: Arguments, name: str, given: Tensor | None, count: int, dtype: torch.dtype
) -> Tensor:
    """`count` weights whose sums METIS can hold in `dtype`."""
    ones = torch.ones(count, dtype=torch.int64, device=check.device)
    weights: Vector = check.vector(name, ones if given is None else given.cpu())
    if len(weights) != count:
        raise weights.error(f"must have {count} entries, but it has {len(weights)}")
    values = weights.values.long()
    if (values < 0).any():
        raise weights.error(f"must not be negative, but it holds {int(values.min())}")
    # An edge may count four times: given in both directions, and each stored in both.
    if (total := float(values.double().sum())) > (most := torch.iinfo(dtype).max // 8):
        raise weights.error(f"must add up to at most {most}, but it adds up to {total:.0f}")
    return values if total > 0 else ones


def _undirected(graph: Graph, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each joined pair of nodes in both directions, sorted, with all the weight between them."""
    num_nodes = graph.num_targets
    source, edges = draw.every(*graph.edge_ranges(torch.arange(num_nodes, device=weight.device)))
    target, weight = graph.targets(edges), weight[edges]
    counts = (source != target) & (weight > 0)
    source, target, weight = source[counts], target[counts], weight[counts]
    keys = torch.cat([source * num_nodes + target, target * num_nodes + source])
    keys, which = keys.unique(return_inverse=True)
    totals = torch.zeros_like(keys).index_add_(0, which, weight.repeat(2))
    return keys // num_nodes, keys % num_nodes, totals


def _shape(rowptr: Tensor, *rest: object) -> Tensor:
    return rowptr.new_empty(rowptr.size(0) - 1, dtype=torch.int64)


define_opaque(
    "metis(Tensor rowptr, Tensor col, int num_partitions, Tensor? node_weight=None,"
    " Tensor? edge_weight=None, bool recursive=False) -> Tensor",
    _kernel,
    _shape,
)
